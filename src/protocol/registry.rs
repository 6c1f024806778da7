//! What it means when an image cannot be pulled. Runtimes and the kubelet say why only in words.

use std::time::Duration;

/// How long a pull is retried after transient failures.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_mins(10);
/// The start of an attempt's note while it waits.
pub(crate) const WAITING: &str = "waiting for the registry";
/// No pull may take longer, however steadily it goes.
pub(crate) const PULL_TIMEOUT: Duration = Duration::from_hours(6);

/// These phrases are checked first, since a busy token service can also say `unauthorized`.
const TRANSIENT: [&str; 32] = [
    "toomanyrequests",
    "too many requests",
    "rate limit",
    "rate exceeded",
    "qps exceeded",
    "internal server error",
    "bad gateway",
    "unavailable",
    "timeout",
    "timed out",
    "time-out",
    "deadline exceeded",
    "connection reset",
    "connection refused",
    "connection closed",
    "broken pipe",
    "eof",
    "stream error",
    "byte range request",
    "goaway",
    "unreachable",
    "no route to host",
    "server misbehaving",
    "temporary failure",
    "try again",
    "cannot connect to the docker daemon",
    "digest did not match",
    "size mismatch",
    "verification failed",
    "unexpected commit",
    "error verifying",
    "database is locked",
];
const PERMANENT: [&str; 21] = [
    "manifest unknown",
    "manifest_unknown",
    "name unknown",
    "name_unknown",
    "not found",
    "does not exist",
    "unauthorized",
    "authentication required",
    "authorization failed",
    "no basic auth credentials",
    "invalid username",
    "denied",
    "forbidden",
    "invalid reference",
    "must be lowercase",
    "no matching manifest",
    "no match for platform",
    "no image found",
    "no child with platform",
    "x509",
    "http response to https client",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PullFailure {
    /// The registry, or the way to it, is busy or broken.
    Transient,
    /// Asking again would change nothing.
    Permanent,
    DiskFull,
    /// For example an unknown host name, which may be a typo or a name server's brief failure.
    Unknown,
}

impl PullFailure {
    pub(crate) fn of(message: &str) -> Self {
        // Names, tags, addresses and digests can hold any word or number.
        let all: Vec<&str> = message.split_whitespace().collect();
        let is_name =
            |(index, word): (usize, &&str)| match (all[..index].last(), all.get(index + 1)) {
                (Some(&"manifest"), Some(&"in")) => true,
                (Some(&"for"), _) => word.ends_with(',') || word.contains(':'),
                _ => word.contains(['/', '@']) || word.contains("sha256"),
            };
        let words: Vec<&str> =
            all.iter().enumerate().filter(|&word| !is_name(word)).map(|(_, word)| *word).collect();
        let prose = words.join(" ").to_lowercase();
        let statuses: Vec<u16> = words
            .iter()
            .filter_map(|word| word.trim_matches(|c: char| "():,.\"".contains(c)).parse().ok())
            .collect();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| prose.contains(phrase));
        if says(&TRANSIENT) || statuses.iter().any(|it| matches!(it, 408 | 429 | 500..600)) {
            Self::Transient
        } else if says(&["no space left"]) {
            Self::DiskFull
        } else if says(&PERMANENT) || statuses.iter().any(|it| matches!(it, 400..500)) {
            Self::Permanent
        } else {
            Self::Unknown
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{PullFailure, PullFailure::*};

    #[test]
    fn a_message_is_judged_by_its_words_and_not_by_the_names_in_it() {
        for (message, expected) in [
            (
                "reading manifest 1 in r.test/a: received unexpected HTTP status: 503 Busy",
                Transient,
            ),
            ("pinging container registry r.test: invalid status code from registry 520", Transient),
            ("Error response from daemon: toomanyrequests: You have reached your limit", Transient),
            ("read tcp 10.0.0.1:404->10.0.0.2:443: read: connection reset by peer", Transient),
            ("GET https://r.test/v2/denied/blobs/sha256:404: unexpected EOF", Transient),
            ("Get \"https://r.test/v2/\": net/http: TLS handshake timeout", Transient),
            ("reading manifest 503 in r.test/timeout: manifest unknown", Permanent),
            (
                "reading manifest 1 in r.test/a: requested access to the resource is denied",
                Permanent,
            ),
            ("pull access denied for timeout, repository does not exist", Permanent),
            ("failed to resolve reference \"r.test/eof:1\": r.test/eof:1: not found", Permanent),
            ("unexpected status code 401", Permanent),
            ("x509: certificate signed by unknown authority", Permanent),
            ("write /var/tmp/storage1/1: no space left on device", DiskFull),
            ("dial tcp: lookup r.test on 10.0.0.2:53: no such host", Unknown),
            ("Back-off pulling image \"r.test/a:1\"", Unknown),
        ] {
            assert_eq!(PullFailure::of(message), expected, "{message}");
        }
    }
}
