//! Moving a server's wall clock.

use std::{fs, process::Command};

use crate::support::{Server, Setup};

/// A server whose wall clock, and no other, is off by what [`set_clock`] says.
pub(crate) fn with_a_wall_clock(setup: Setup) -> Server {
    let setup = setup.file("wall_clock.c", include_str!("wall_clock.c"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", "wall_clock.so", "wall_clock.c"]);
    assert!(compile.current_dir(setup.path("")).status().expect("a C compiler").success());
    let (library, offset) = (setup.path("wall_clock.so"), setup.path("offset"));
    setup.env("LD_PRELOAD", library).env("WALL_CLOCK_OFFSET", offset).start()
}

pub(crate) fn set_clock(server: &Server, seconds: i64) {
    fs::write(server.setup.path("offset.new"), seconds.to_string()).expect("a file");
    fs::rename(server.setup.path("offset.new"), server.setup.path("offset")).expect("a file");
}
