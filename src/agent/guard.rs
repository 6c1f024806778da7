//! The process that sees to it that no hold outlives a crashed agent.
//!
//! A daemon keeps a file locked and its process id in it. Its guard waits for that lock. An id that
//! is still there then means a crash: the guard holds every task, since nothing watches them now,
//! and releases them all unless another daemon takes over at once.

use std::{
    fs::File,
    io,
    io::{Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::io::{FdFlags, fcntl_setfd};

use super::{freeze, record::Record, thaw};
use crate::{
    host::{at, file::try_lock, system},
    protocol::RunningTask,
};

/// Not the program's name, so that killing everything called snugfit spares the guard.
const NAME: &std::ffi::CStr = c"hold-guard";
const POST_FILE: &str = "agent.lock";
const TOOLS_FILE: &str = "tools.lock";
/// Locked by whoever waits for the post.
const DOOR_FILE: &str = "door.lock";
/// How long a successor has to take over.
const GRACE: Duration = Duration::from_secs(1);
/// A daemon that is on its way out may be in the middle of an unmount.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

/// A daemon's sole right to act on its folder.
pub(super) struct Post {
    folder: PathBuf,
    file: File,
    /// The programs that the daemon starts, such as `mkfs`, inherit this file and so its lock.
    tools: File,
    guard: Child,
}

impl Post {
    /// Waits for the predecessor only while `is_wanted`, lest it come after its own successor.
    pub(super) fn take(folder: &Path, is_wanted: impl Fn() -> bool) -> io::Result<Self> {
        let (file, tools) = (open(folder, POST_FILE)?, open(folder, TOOLS_FILE)?);
        knock(folder).and_then(|_knocking| lock_while(&file, is_wanted)).map_err(at(folder))?;
        let mut guard = spawn(folder, &tools)?;
        // No task may be released before a crash would be caught. A guard that dies is replaced.
        let _ = guard.stdout.take().map(|mut is_ready| is_ready.read_exact(&mut [0]));
        set_holder(&file, process::id())?;
        Ok(Self { folder: folder.to_owned(), file, tools, guard })
    }

    /// A way to wait for the programs that a dead daemon had started. Call it before starting any.
    pub(super) fn await_tools(&self) -> io::Result<impl FnOnce() -> io::Result<()> + use<>> {
        let tools = self.tools.try_clone()?;
        Ok(move || lock(&tools))
    }

    /// Replaces a guard that has been killed.
    pub(super) fn keep_guarded(&mut self) -> io::Result<()> {
        if self.guard.try_wait()?.is_some() {
            self.guard = spawn(&self.folder, &self.tools)?;
        }
        Ok(())
    }

    /// For a daemon that has released every task.
    pub(super) fn leave(mut self) -> io::Result<()> {
        set_holder(&self.file, 0)?;
        self.guard.kill().and_then(|()| self.guard.wait()).map(drop)
    }
}

/// Waits until no daemon and none of its programs is at work in `folder`, and sends the last guard
/// away. None can start until the result is dropped.
pub(super) fn vacate(folder: &Path) -> io::Result<File> {
    let (post, _knocking) = (open(folder, POST_FILE)?, knock(folder)?);
    lock(&post).and_then(|()| lock(&open(folder, TOOLS_FILE)?)).map_err(at(folder))?;
    set_holder(&post, 0).map(|()| post)
}

/// Tells a daemon that has outlived its caller to make way, until the result is dropped.
pub(super) fn knock(folder: &Path) -> io::Result<File> {
    let door = open(folder, DOOR_FILE)?;
    door.lock_shared().map(|()| door)
}

/// Whether someone knocks. A folder that has gone has no use for a daemon either.
pub(super) fn is_asked_to_make_way(folder: &Path) -> bool {
    !matches!(open(folder, DOOR_FILE).and_then(|door| try_lock(&door)), Ok(true))
}

pub(super) fn was_ever_taken(folder: &Path) -> bool {
    folder.join(POST_FILE).exists()
}

/// Stands guard over the process `daemon`, whose folder is `folder`, until that has ended.
pub(crate) fn guard(folder: &Path, daemon: u32) -> io::Result<()> {
    // Neither is essential.
    let _ = (rustix::process::setsid(), system::name_thread(NAME));
    let post = File::open(folder.join(POST_FILE))?;
    // This says that it is ready, and fails if the daemon has died already.
    let _ = writeln!(io::stdout());
    post.lock()?;
    if holder(&post)? != daemon {
        return Ok(());
    }
    let tasks = Record::load(folder)?.map(|record| record.tasks).unwrap_or_default();
    // A task that cannot be frozen or thawed has ended.
    let for_all =
        |change: fn(&RunningTask) -> io::Result<()>| tasks.iter().for_each(|it| drop(change(it)));
    for_all(freeze);
    let is_relieved = await_successor(&post, daemon);
    if !matches!(is_relieved, Ok(true)) {
        for_all(thaw);
    }
    is_relieved.map(drop)
}

/// Returns false, with the lock, if none has come in time.
fn await_successor(post: &File, daemon: u32) -> io::Result<bool> {
    post.unlock()?;
    let deadline = Instant::now() + GRACE;
    loop {
        let is_final = Instant::now() >= deadline && try_lock(post)?;
        if holder(post)? != daemon {
            return Ok(true);
        }
        if is_final {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
}

/// The guard outlives its daemon, so it is the one program that must not inherit `tools`.
fn spawn(folder: &Path, tools: &File) -> io::Result<Child> {
    fcntl_setfd(tools, FdFlags::CLOEXEC)?;
    let guard = super::this_program(&NAME.to_string_lossy())
        .args(["--guard-of", &process::id().to_string(), "--folder"])
        .arg(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    fcntl_setfd(tools, FdFlags::empty())?;
    guard
}

fn open(folder: &Path, name: &str) -> io::Result<File> {
    let path = folder.join(name);
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)
        .map_err(at(&path))
}

fn lock(file: &File) -> io::Result<()> {
    lock_while(file, || true)
}

fn lock_while(file: &File, is_wanted: impl Fn() -> bool) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !try_lock(file)? {
        if Instant::now() > deadline || !is_wanted() {
            return Err(io::Error::other("another agent is still at work"));
        }
        thread::sleep(POLL);
    }
    Ok(())
}

fn set_holder(post: &File, process: u32) -> io::Result<()> {
    post.write_all_at(&process.to_le_bytes(), 0)
}

fn holder(post: &File) -> io::Result<u32> {
    let mut process = [0; 4];
    post.read_at(&mut process, 0)?;
    Ok(u32::from_le_bytes(process))
}
