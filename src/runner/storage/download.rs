//! A download that resumes where it broke off, unless its source has changed.

use std::{fs::File, io, os::unix::fs::FileExt, time::SystemTime};

use futures_util::{TryStreamExt, stream::LocalBoxStream};

use super::{
    Storage, Try,
    error::{Kind, RequestError},
};

/// How much is fetched again and compared on resuming, where a source has no ETag or modification
/// time.
const OVERLAP_BYTES: u64 = 1024;
/// Pieces of up to this size become holes if they are all zeros.
static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

/// The metadata that shows whether a source has changed.
#[derive(Clone, Debug, Default)]
pub(super) struct Version {
    pub tag: Option<String>,
    pub modified: Option<SystemTime>,
    pub size: Option<u64>,
}

/// A request for the part that has not been downloaded yet.
pub(super) struct Resume {
    pub from: u64,
    pub tag: Option<String>,
}

pub(super) struct Answer<B> {
    pub version: Version,
    /// The offset in the source at which `chunks` begins.
    pub from: u64,
    pub chunks: LocalBoxStream<'static, Result<B, RequestError>>,
}

struct Download {
    file: File,
    version: Version,
    written: u64,
}

impl Storage<'_> {
    /// Downloads with retries. Returns false if `try_request` finds no file. Otherwise the file is
    /// created, and created again whenever the source changes.
    pub(super) async fn receive<B: AsRef<[u8]>>(
        &self,
        server: &str,
        try_request: impl AsyncFn(Option<Resume>) -> Result<Option<Answer<B>>, RequestError>,
        create: impl Fn() -> io::Result<File>,
    ) -> io::Result<bool> {
        let (mut begun, mut furthest) = (None::<Download>, 0);
        self.retry(server, async |this_try: &Try| {
            loop {
                let resume = begun.as_ref().and_then(Download::resume);
                let asked_from = resume.as_ref().map(|resume| resume.from);
                let answer = match this_try.with_timeout(try_request(resume)).await {
                    // The source may have shrunk, or may not support ranges. Ask for the whole
                    // file.
                    Err(RequestError::Permanent(_)) if asked_from.is_some() => {
                        begun = None;
                        continue;
                    }
                    answer => answer?,
                };
                let Some(answer) = answer else { return Ok(false) };
                let download = match begun.take() {
                    Some(download) if asked_from > Some(0) && download.is_continued_by(&answer) => {
                        download
                    }
                    _ if answer.from == 0 => {
                        Download { file: create()?, version: Version::default(), written: 0 }
                    }
                    _ => return Err(changed()),
                };
                let download = begun.insert(download);
                let before = download.written;
                let taken = download.take(answer, this_try).await;
                if download.written > furthest {
                    furthest = download.written;
                    this_try.has_advanced.set(true);
                }
                if !taken? {
                    begun = None;
                    return Err(changed());
                }
                match download.version.size {
                    // Some servers return only part of a range at a time.
                    Some(size) if (before + 1..size).contains(&download.written) => {}
                    Some(size) if download.written != size => {
                        return Err(RequestError::transient(
                            Kind::Broken,
                            "the answer was cut short",
                        ));
                    }
                    _ => return Ok(download.finish(self.began).map(|()| true)?),
                }
            }
        })
        .await
    }
}

fn changed() -> RequestError {
    RequestError::transient(Kind::Broken, "the source changed during its download")
}

impl Download {
    fn resume(&self) -> Option<Resume> {
        let Version { tag, modified, .. } = &self.version;
        let overlap = if tag.is_none() && modified.is_none() { OVERLAP_BYTES } else { 0 };
        let from = self.written - overlap.min(self.written / 2);
        (from > 0).then(|| Resume { from, tag: tag.clone() })
    }

    fn is_continued_by<B>(&self, Answer { version, from, .. }: &Answer<B>) -> bool {
        let own = &self.version;
        // An answer to a range may leave out the time if it has the tag.
        let has_same_time =
            own.modified == version.modified || (own.tag.is_some() && version.modified.is_none());
        (1..=self.written).contains(from)
            && own.tag == version.tag
            && has_same_time
            && own.size.zip(version.size).is_none_or(|(own, theirs)| own == theirs)
    }

    /// Writes the answer's bytes to the file. Returns false if bytes that came a second time
    /// differ.
    async fn take<B: AsRef<[u8]>>(
        &mut self,
        answer: Answer<B>,
        this_try: &Try,
    ) -> Result<bool, RequestError> {
        let Answer { version, from: mut at, mut chunks } = answer;
        let Version { modified, size, .. } = self.version;
        self.version = Version {
            tag: version.tag,
            modified: version.modified.or(modified),
            size: version.size.or(size),
        };
        while let Some(chunk) = this_try.with_timeout(chunks.try_next()).await? {
            let chunk = chunk.as_ref();
            let (again, new) = chunk.split_at(chunk.len().min((self.written - at) as usize));
            let mut earlier = vec![0; again.len()];
            self.file.read_exact_at(&mut earlier, at)?;
            if earlier != again {
                return Ok(false);
            }
            self.append(new)?;
            at += chunk.len() as u64;
        }
        Ok(true)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(ZEROS.len()) {
            let end = self.written + piece.len() as u64;
            match *piece == ZEROS[..piece.len()] {
                true => self.file.set_len(end)?,
                false => self.file.write_all_at(piece, self.written)?,
            }
            self.written = end;
        }
        Ok(())
    }

    /// Sets the file's modification time, by which tools judge whether an index is stale.
    fn finish(&self, otherwise: SystemTime) -> io::Result<()> {
        self.file.set_modified(self.version.modified.unwrap_or(otherwise))
    }
}
