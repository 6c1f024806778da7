//! Limiting the size of an input.

use std::{io, io::Read};

use crate::units::Bytes;

/// The largest file. It has room for three million rows of a trace with every column.
pub(super) const MAX_SIZE: Bytes = Bytes::gib(2);

/// A reader that fails, rather than ends, past a size.
pub(super) struct Limited<R> {
    input: io::Take<R>,
    limit: Bytes,
}

impl<R: Read> Limited<R> {
    pub(super) fn new(input: R, limit: Bytes) -> Self {
        Self { input: input.take(limit.get() + 1), limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if self.input.limit() == 0 { Err(too_large(self.limit)) } else { Ok(length) }
    }
}

pub(super) fn too_large(limit: Bytes) -> io::Error {
    io::Error::other(format!("the file is larger than the limit of {limit}; split it"))
}
