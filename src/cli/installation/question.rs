//! Asking before money is spent or state is lost.

use std::{
    io,
    io::{IsTerminal, Write},
};

use anyhow::{Context, ensure};

/// Fails unless the user agrees now, or has with `--yes`.
pub(super) fn agree(question: &str, has_agreed: bool) -> anyhow::Result<()> {
    if has_agreed {
        return Ok(());
    }
    ensure!(
        io::stdin().is_terminal(),
        "nothing was changed, since there is no terminal to ask on; pass --yes to agree"
    );
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}
