//! Reading a pipe to its end while keeping only its last bytes.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    io::{PipeReader, PipeWriter, Read, Write},
    sync::{Arc, Mutex},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use super::Locked;

const CHUNK_BYTES: usize = 64 << 10;
const DRAIN_POLL: Duration = Duration::from_millis(2);

pub(crate) struct PipeTail {
    /// The reader holds this lock while it copies a chunk.
    kept: Arc<Mutex<VecDeque<u8>>>,
    reader: JoinHandle<()>,
}

impl PipeTail {
    /// Makes a pipe and a thread that keeps its last `capacity` bytes, and returns the write end.
    ///
    /// Everything is also copied to `copy_to`. If that turns out to be a broken pipe, this pipe is
    /// closed too, so that the writer finds out.
    pub(crate) fn open(capacity: usize, copy_to: Option<File>) -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        let kept = Arc::default();
        let shared = Arc::clone(&kept);
        let reader =
            thread::Builder::new().spawn(move || read(pipe, capacity, copy_to, &shared))?;
        Ok((Self { kept, reader }, writer))
    }

    /// Whether the pipe has been read to its end.
    pub(crate) fn is_drained(&self) -> bool {
        self.reader.is_finished()
    }

    /// Waits until the pipe is drained. Time in which the copy blocks does not count for `timeout`.
    pub(crate) fn await_drained(&self, timeout: Duration) {
        let mut waited = Duration::ZERO;
        while !self.is_drained() && waited < timeout {
            drop(self.kept.locked());
            let since = Instant::now();
            thread::sleep(DRAIN_POLL);
            waited += since.elapsed();
        }
    }

    /// Up to `most` of the last bytes that have been read.
    pub(crate) fn last(&self, most: usize) -> Vec<u8> {
        let kept = self.kept.locked();
        kept.range(kept.len().saturating_sub(most)..).copied().collect()
    }
}

fn read(mut pipe: PipeReader, capacity: usize, copy_to: Option<File>, kept: &Mutex<VecDeque<u8>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(count) => &buffer[..count],
        };
        let mut kept = kept.locked();
        let newest = &chunk[chunk.len().saturating_sub(capacity)..];
        let excess = (kept.len() + newest.len()).saturating_sub(capacity);
        kept.drain(..excess);
        kept.extend(newest);
        if let Some(mut file) = copy_to.as_ref()
            && file.write_all(chunk).is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::fd::OwnedFd};

    use super::*;

    #[test]
    fn all_is_copied_and_only_the_end_is_kept() {
        let copy = tempfile::NamedTempFile::new().unwrap();
        let (tail, mut writer) = PipeTail::open(4, Some(copy.reopen().unwrap())).unwrap();
        let text = format!("{}the end", "x".repeat(3 * CHUNK_BYTES));
        writer.write_all(text.as_bytes()).unwrap();
        assert!(!tail.is_drained());
        drop(writer);
        tail.await_drained(Duration::MAX);
        assert_eq!([tail.last(100), tail.last(2)], [b" end".to_vec(), b"nd".to_vec()]);
        assert!(fs::read_to_string(copy.path()).unwrap() == text);
    }

    #[test]
    fn a_copy_that_nobody_reads_closes_the_pipe() {
        let (_, unread) = io::pipe().unwrap();
        let (_tail, mut writer) = PipeTail::open(4, Some(OwnedFd::from(unread).into())).unwrap();
        let error = io::copy(&mut io::repeat(b'x').take(1 << 30), &mut writer).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
    }
}
