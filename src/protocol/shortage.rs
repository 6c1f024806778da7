//! The words in which programs say that they have run out of memory or disk.

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// A phrase is in lower case. It must begin a word, so that a JVM's `-XX:+ExitOnOutOfMemoryError`
/// does not match.
const OF_MEMORY: [&str; 25] = [
    "outofmemoryerror",
    "outofmemoryexception",
    "memoryerror",
    "arraymemoryerror",
    "nomemoryerror",
    "out of memory",
    "bad_alloc",
    "enomem",
    "cannot allocate memory",
    "can't allocate memory",
    "could not allocate memory",
    "couldn't allocate memory",
    "failed to allocate memory",
    "unable to allocate memory",
    "cannot allocate vector",
    "cannot allocate buffer",
    "memory exhausted",
    "memory allocation of",
    "memory allocation failed",
    "insufficient memory",
    "not enough memory",
    "could not reserve enough space",
    "allocation would exceed memory limit",
    "xmalloc: cannot allocate",
    "xrealloc: cannot allocate",
];
const OF_DISK: [&str; 9] = [
    "no space left on device",
    "disk quota exceeded",
    "enospc",
    "edquot",
    "disk is full",
    "disk full",
    "not enough disk space",
    "insufficient disk space",
    "out of disk space",
];
/// A line with one of these is about a GPU's memory, which a larger request does not add to.
const OF_A_GPU: [&str; 4] = ["cuda out of", "cuda error", "cuda_error", "hip out of"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Resource {
    Memory,
    Disk,
}

impl Resource {
    /// The status of a task that has run out of this resource and has no failing status of its own.
    pub(crate) fn status(self) -> i32 {
        match self {
            Self::Memory => 137,
            Self::Disk => 1,
        }
    }
}

/// A task's own message that something has run out. It counts only if the task then fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShortageMessage {
    pub resource: Resource,
    /// Only the known phrase, since the rest of its line may hold a secret.
    pub words: String,
}

impl ShortageMessage {
    /// How much of the end of a stream is searched. A long stack trace can follow the words.
    pub(crate) const SEARCHED_BYTES: usize = 256 << 10;

    /// The last such message in `output`.
    pub(crate) fn find(output: &[u8]) -> Option<Self> {
        let lower = output.to_ascii_lowercase();
        let of_memory = OF_MEMORY.map(|phrase| (phrase, Resource::Memory));
        let of_disk = OF_DISK.map(|phrase| (phrase, Resource::Disk));
        let found = of_memory.into_iter().chain(of_disk).filter_map(|(phrase, resource)| {
            let mut starts = memmem::rfind_iter(&lower, phrase);
            let start = starts.find(|&start| begins_a_word(&lower, start))?;
            let is_a_gpus = OF_A_GPU.iter().any(|it| has(line_around(&lower, start), it));
            (!is_a_gpus).then_some((start..start + phrase.len(), resource))
        });
        let (range, resource) = found.max_by_key(|(range, _)| range.start)?;
        Some(Self { resource, words: String::from_utf8_lossy(&output[range]).into_owned() })
    }
}

/// A colour code, such as `ESC[31m`, ends in a letter but is no part of a word.
fn begins_a_word(text: &[u8], start: usize) -> bool {
    match text[..start] {
        [.., b'0'..=b'9' | b'[', b'm'] => true,
        [.., before] => !before.is_ascii_alphabetic(),
        [] => true,
    }
}

fn line_around(text: &[u8], position: usize) -> &[u8] {
    let start = memchr::memrchr(b'\n', &text[..position]).unwrap_or(0);
    let length = memchr::memchr(b'\n', &text[position..]);
    &text[start..length.map_or(text.len(), |length| position + length)]
}

fn has(text: &[u8], phrase: &str) -> bool {
    memmem::find(text, phrase.as_bytes()).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resource(output: &str) -> Option<Resource> {
        ShortageMessage::find(output.as_bytes()).map(|message| message.resource)
    }

    #[test]
    fn common_programs_are_understood() {
        for output in [
            "Exception in thread \"main\" java.lang.OutOfMemoryError: Java heap space\n\tat A.main",
            "# There is insufficient memory for the Java Runtime Environment to continue.",
            "Traceback (most recent call last):\n  File \"<string>\", line 1\nMemoryError\n",
            "\x1b[1;35mMemoryError\x1b[0m",
            "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB for an array",
            "Error: cannot allocate vector of size 7.5 Gb\nExecution halted",
            "terminate called after throwing an instance of 'std::bad_alloc'",
            "OSError: [Errno 12] Cannot allocate memory",
            "dd: memory exhausted by input buffer of size 1073741824 bytes",
            "Out of memory!",
            "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
            "memory allocation of 8000000000 bytes failed",
            "samtools sort: couldn't allocate memory for bam_mem",
        ] {
            assert_eq!(resource(output), Some(Resource::Memory), "{output}");
        }
        for output in [
            "fallocate: fallocate failed: No space left on device",
            "write /tmp/a: disk quota exceeded",
            "sqlite3.OperationalError: database or disk is full",
        ] {
            assert_eq!(resource(output), Some(Resource::Disk), "{output}");
        }
    }

    #[test]
    fn a_jvms_options_and_a_gpus_memory_are_no_shortage() {
        for output in [
            "Picked up JAVA_TOOL_OPTIONS: -XX:+ExitOnOutOfMemoryError -XX:OnOutOfMemoryError=x",
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
            "no such file",
        ] {
            assert_eq!(resource(output), None, "{output}");
        }
    }

    #[test]
    fn the_last_message_counts_and_keeps_only_its_phrase() {
        let found = ShortageMessage::find(b"MemoryError\nkey=secret: No space left on device\n");
        let words = "No space left on device".to_owned();
        assert_eq!(found, Some(ShortageMessage { resource: Resource::Disk, words }));
    }
}
