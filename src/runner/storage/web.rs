//! Inputs over http and https.

use std::{
    fs::File,
    io,
    time::{Duration, UNIX_EPOCH},
};

use futures_util::{StreamExt, stream};
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE},
};
use url::Url;

use super::{
    Storage,
    download::{Answer, Resume, Version},
    error::{RequestError, TransientError, without_secrets},
};

static DATES: DateTimeParser = DateTimeParser::new().relaxed_weekday(true);

impl Storage<'_> {
    pub(in crate::runner) async fn fetch(
        &self,
        url: &Url,
        create: impl Fn() -> io::Result<File>,
    ) -> io::Result<()> {
        let client = self.client()?;
        let try_request = async |resume| try_request(client, url, resume).await.map(Some);
        self.receive(url.host_str().unwrap_or_default(), try_request, create).await.map(drop)
    }

    fn client(&self) -> io::Result<&Client> {
        if let Some(client) = self.web.get() {
            return Ok(client);
        }
        let builder = Client::builder()
            .user_agent(concat!("snugfit/", env!("CARGO_PKG_VERSION")))
            // After a redirect, a Referer header would pass a signed query on to the next host.
            .referer(false);
        let client = builder
            .build()
            .map_err(|it| without_secrets(format!("{:#}", anyhow::Error::new(it))))?;
        Ok(self.web.get_or_init(|| client))
    }
}

async fn try_request(
    client: &Client,
    url: &Url,
    resume: Option<Resume>,
) -> Result<Answer<impl AsRef<[u8]> + use<>>, RequestError> {
    let mut request = client.get(url.clone());
    if let Some(Resume { from, tag }) = resume {
        request = request.header(RANGE, format!("bytes={from}-"));
        // A weak ETag never matches in If-Range, but it is still compared with the answer's.
        if let Some(tag) = tag.filter(|tag| !tag.starts_with("W/")) {
            request = request.header(IF_RANGE, tag);
        }
    }
    let response = request.send().await?;
    let status = response.status();
    if let Some(transient) = TransientError::of_answer(status, response.headers()) {
        return Err(RequestError::Transient(transient));
    }
    let header = |name| response.headers().get(name)?.to_str().ok();
    let range = match status {
        StatusCode::PARTIAL_CONTENT => header(CONTENT_RANGE).and_then(start_and_size),
        _ => status.is_success().then(|| (0, response.content_length())),
    };
    let (from, size) =
        range.ok_or_else(|| io::Error::other(format!("the server answered {status}")))?;
    let modified = header(LAST_MODIFIED).and_then(|text| DATES.parse_timestamp(text).ok());
    let tag = header(ETAG).map(str::to_owned);
    let since_1970 = modified.and_then(|time| time.as_second().try_into().ok());
    let version =
        Version { tag, modified: since_1970.map(|it| UNIX_EPOCH + Duration::from_secs(it)), size };
    let next = async |mut response: Response| {
        Ok::<_, RequestError>(response.chunk().await?.map(|chunk| (chunk, response)))
    };
    Ok(Answer { version, from, chunks: stream::try_unfold(response, next).boxed_local() })
}

/// Reads `bytes 5-9/10`, in which the size may be `*`.
fn start_and_size(range: &str) -> Option<(u64, Option<u64>)> {
    let (span, size) = range.strip_prefix("bytes ")?.split_once('/')?;
    Some((span.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}
