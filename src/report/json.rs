//! Writing JSON as a stream, so that a long list is never held in memory twice.

use std::{io, io::Write, panic::resume_unwind, thread, time::Duration};

use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeSeq},
};
use serde_json::ser::Formatter;

const FEW_ITEMS: usize = 32;
const ITEMS_IN_A_ROUND: usize = 4096;

/// Writes one document on one line.
pub(crate) fn write(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    encode(&mut *out, document)?;
    writeln!(out)
}

fn encode(out: impl Write, value: &impl Serialize) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))
}

/// Also escapes the control characters that JSON allows in strings.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match crate::units::is_unprintable(character) {
            true => write!(out, "\\u{:04x}", u32::from(character)),
            false => write!(out, "{character}"),
        })
    }

    /// No report holds bytes, so they stand for [`Encoded`] entries.
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, json: &[u8]) -> io::Result<()> {
        out.write_all(json)
    }
}

/// A list whose entries are made as they are written.
pub(super) struct Stream<F>(pub F);

impl<F: Fn() -> I, I: IntoIterator<Item: Serialize>> Serialize for Stream<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// Like [`Stream`], for a list so long that two threads should share the work. The function makes
/// the entries for a few items at a time.
pub(super) struct SharedStream<'a, T, F>(pub &'a [T], pub F);

impl<'a, T: Sync, F, I> Serialize for SharedStream<'a, T, F>
where
    F: Fn(&'a [T]) -> I + Sync,
    I: Iterator<Item: Serialize>,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = |items: &'a [T]| Encoded::of(items.chunks(FEW_ITEMS).flat_map(&self.1));
        let mut list = serializer.serialize_seq(None)?;
        for round in self.0.chunks(ITEMS_IN_A_ROUND) {
            let (first, second) = round.split_at(round.len() / 2);
            let halves = thread::scope(|scope| {
                // A login node may allow no more threads.
                let Ok(helper) = thread::Builder::new().spawn_scoped(scope, || encode(second))
                else {
                    return [first, second].map(encode);
                };
                [encode(first), helper.join().unwrap_or_else(|panic| resume_unwind(panic))]
            });
            for half in halves {
                let half = half.map_err(S::Error::custom)?;
                if !half.0.is_empty() {
                    list.serialize_element(&half)?;
                }
            }
        }
        list.end()
    }
}

/// Entries of a list as JSON, with commas between them. Only [`write`] can write them.
struct Encoded(Vec<u8>);

impl Encoded {
    fn of(entries: impl Iterator<Item: Serialize>) -> serde_json::Result<Self> {
        let mut json = Vec::new();
        for entry in entries {
            encode(&mut json, &entry)?;
            json.push(b',');
        }
        json.pop();
        Ok(Self(json))
    }
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// A number that is written without a fraction when it has none: `2`, `0.5`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number(pub f64);

impl Number {
    pub(super) fn seconds(time: Duration) -> Self {
        Self(time.as_millis() as f64 / 1e3)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as u64 {
            whole if whole as f64 == self.0 => serializer.serialize_u64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(document: &impl Serialize) -> String {
        let mut out = Vec::new();
        write(&mut out, document).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_list_reads_the_same_whether_one_thread_writes_it_or_two() {
        for length in [0, 1, 2, FEW_ITEMS + 1, ITEMS_IN_A_ROUND, 2 * ITEMS_IN_A_ROUND + 1] {
            let items: Vec<_> = (0..length).map(|number| format!("\u{9b}é\"{number}")).collect();
            assert_eq!(text(&SharedStream(&items, <[String]>::iter)), text(&items));
        }
    }
}
