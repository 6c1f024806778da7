//! Writing JSON as a stream, so that a long list is never held in memory twice.

use std::{io, io::Write, time::Duration};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// Writes one document on one line.
pub(crate) fn write(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    writeln!(out)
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
}

/// A list whose entries are made as they are written.
pub(super) struct Stream<F>(pub F);

impl<F: Fn() -> I, I: IntoIterator<Item: Serialize>> Serialize for Stream<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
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
    fn a_streamed_list_is_one_line_that_is_safe_on_a_terminal() {
        let items = ["\u{9b}é\"", "b"];
        assert_eq!(text(&Stream(|| items)), "[\"\\u009bé\\\"\",\"b\"]\n");
        assert_eq!(text(&Stream(|| &items[..0])), "[]\n");
    }
}
