//! The snugfit that a server's machine will run.

use memchr::memmem;

use crate::units::Arch;

/// Debian 13 has glibc 2.41.
const NEWEST_GLIBC_MINOR: u32 = 41;
const PT_INTERP: u64 = 3;

/// A program that can start on Debian 13, as far as its headers show.
pub(crate) struct Program {
    pub arch: Arch,
    pub bytes: Vec<u8>,
}

impl Program {
    /// The error says what the file is instead.
    pub(crate) fn new(bytes: Vec<u8>) -> Result<Self, String> {
        let is_elf = bytes.starts_with(b"\x7fELF\x02\x01");
        let (arch, usual_loader) = match number(&bytes, 18, 2).filter(|_| is_elf) {
            Some(62) => (Arch::X86_64, "/lib64/ld-linux-x86-64.so.2"),
            Some(183) => (Arch::Arm64, "/lib/ld-linux-aarch64.so.1"),
            _ => return Err("it is not a Linux program for x86_64 or arm64".to_owned()),
        };
        if let Some(loader) = loader(&bytes) {
            if loader != usual_loader {
                return Err(format!("it needs {loader}, which Debian 13 lacks"));
            }
            if let Some(minor) = glibc_minor(&bytes).filter(|&it| it > NEWEST_GLIBC_MINOR) {
                return Err(format!("it needs glibc 2.{minor}, which is newer than Debian 13's"));
            }
        }
        Ok(Self { arch, bytes })
    }
}

/// A little-endian field.
fn number(bytes: &[u8], at: u64, width: usize) -> Option<u64> {
    let field = bytes.get(usize::try_from(at).ok()?..)?.get(..width)?;
    Some(field.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The path of the dynamic loader. A static program has none.
fn loader(elf: &[u8]) -> Option<&str> {
    let (table, size, count) = (number(elf, 32, 8)?, number(elf, 54, 2)?, number(elf, 56, 2)?);
    let mut headers = (0..count).map(|index| table.saturating_add(index * size));
    let header = headers.find(|&at| number(elf, at, 4) == Some(PT_INTERP))?;
    text_at(elf, usize::try_from(number(elf, header + 8, 8)?).ok()?)
}

/// The newest version among the symbols that the program names.
fn glibc_minor(elf: &[u8]) -> Option<u32> {
    let prefix = b"\0GLIBC_2.";
    memmem::find_iter(elf, prefix)
        .filter_map(|at| text_at(elf, at + prefix.len())?.parse().ok())
        .max()
}

fn text_at(bytes: &[u8], at: usize) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(bytes.get(at..)?).ok()?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ELF header, one program header of this type, and the text that it points to.
    fn elf(machine: u8, header_type: u8, text: &str) -> Vec<u8> {
        let mut bytes = b"\x7fELF\x02\x01".to_vec();
        bytes.resize(120, 0);
        for (at, byte) in [(18, machine), (32, 64), (54, 56), (56, 1), (64, header_type), (72, 120)]
        {
            bytes[at] = byte;
        }
        [&bytes, text.as_bytes()].concat()
    }

    #[test]
    fn only_what_can_start_on_debian_13_is_taken() {
        let arch = |bytes| Program::new(bytes).map(|it| it.arch);
        let needing =
            |minor| format!("/lib64/ld-linux-x86-64.so.2\0GLIBC_2.3.4\0GLIBC_2.{minor}\0");
        assert_eq!(arch(elf(183, 1, &needing(42))), Ok(Arch::Arm64));
        assert_eq!(arch(elf(62, 3, &needing(41))), Ok(Arch::X86_64));
        for (bytes, fault) in [
            (elf(62, 3, &needing(42)), "glibc 2.42"),
            (elf(62, 3, "/lib/ld-musl-x86_64.so.1\0"), "ld-musl"),
            (elf(243, 1, ""), "not a Linux program"),
            (b"\xcf\xfa\xed\xfe".to_vec(), "not a Linux program"),
        ] {
            assert!(arch(bytes).unwrap_err().contains(fault), "{fault}");
        }
    }
}
