//! The program's own parser accepts every command in the docs and in its help.

use std::collections::BTreeSet;

use super::{
    assert_no_faults,
    page::{Page, pages},
};
use crate::support::{Outcome, Sandbox};

/// The words that may come before the name of a program.
const LEADS: [&str; 8] = ["$", "sudo", "exec", "time", "|", "&&", "||", ";"];
/// The words that end a program's arguments, besides a redirection.
const ENDS: [&str; 6] = ["--", "|", "&", "&&", "||", ";"];

/// The arguments of each `snugfit` in a line of shell.
fn invocations(line: &str) -> Vec<Vec<String>> {
    let line = line.replace("cargo run --locked --no-default-features --", "snugfit");
    let words = shlex::split(&line).unwrap_or_else(|| line.split(' ').map(From::from).collect());
    let is_lead = |word: &String| LEADS.contains(&word.as_str()) || word.contains('=');
    let is_program = |&at: &usize| {
        let is_named = words[at] == "snugfit" || words[at].ends_with("/snugfit");
        is_named && words[..at].last().is_none_or(is_lead)
    };
    let is_own = |word: &&String| {
        !ENDS.contains(&word.as_str()) && !word.trim_start_matches('2').starts_with(['<', '>'])
    };
    let arguments = |at: usize| words[at + 1..].iter().take_while(is_own).cloned().collect();
    (0..words.len()).filter(is_program).map(arguments).collect()
}

/// Each way to read a synopsis such as `cost [--by workflow|kind] [--since T]`, with all of its
/// optional parts.
fn readings(synopsis: &str) -> Vec<String> {
    let plain = synopsis.replace(['[', ']', '…'], "").replace("SIZE", "1GiB");
    let Some((first, others)) = plain.split_once(" | ") else { return vec![plain] };
    let (stem, _) = first.rsplit_once(' ').unwrap_or_default();
    let others = others.split(" | ").map(|choice| format!("{stem} {choice}"));
    others.chain([first.to_owned()]).collect()
}

fn commands_of(page: &Page) -> BTreeSet<Vec<String>> {
    let mut lines = Vec::new();
    for block in &page.blocks {
        let is_command = |line: &&str| match block.language.as_str() {
            "sh" => true,
            "console" => line.starts_with("$ "),
            _ => false,
        };
        lines.extend(block.text.replace("\\\n", "").lines().filter(is_command).map(String::from));
    }
    let spans = page.spans.iter().filter(|span| span.text.contains("snugfit "));
    lines.extend(spans.flat_map(|span| readings(&span.text)));
    lines.iter().flat_map(|line| invocations(line)).collect()
}

/// A final `--help` makes the parser read all the other arguments and run nothing. The parser then
/// accepts a command without its required arguments, which prose leaves out too.
fn refusal(sandbox: &Sandbox, arguments: &[String]) -> Option<String> {
    let mut parse = sandbox.command("");
    parse.args(arguments);
    if arguments.first().is_none_or(|name| name != "help") {
        parse.arg("--help");
    }
    let mut outcomes = vec![Outcome::of(&mut parse)];
    for assignment in arguments.windows(2).filter(|pair| pair[0] == "--set") {
        outcomes.push(Outcome::of(sandbox.command("catalog --catalog local").args(assignment)));
    }
    let refused = outcomes.iter().find(|outcome| outcome.status != Some(0))?;
    Some(format!("snugfit {}\n{}", arguments.join(" "), refused.stderr))
}

#[test]
fn every_command_in_the_docs_parses() {
    let (sandbox, mut seen, mut faults) = (Sandbox::new(), BTreeSet::new(), Vec::new());
    for page in pages() {
        let unseen = commands_of(&page).into_iter().filter(|it| seen.insert(it.clone()));
        faults.extend(unseen.filter_map(|it| refusal(&sandbox, &it)).map(|it| page.fault(it)));
    }
    assert_no_faults(faults);
    assert!(seen.len() > 40, "only {} commands were found", seen.len());
}

#[test]
fn every_example_in_a_commands_help_parses() {
    let sandbox = Sandbox::new();
    let (mut commands, mut examples) = (vec![String::new()], Vec::new());
    while let Some(command) = commands.pop() {
        let help = sandbox.run(&format!("{command} --help")).exits(0).stdout;
        let section = |heading: &'static str| {
            let lines = help.lines().skip_while(move |line| *line != heading).skip(1);
            lines.take_while(|line| !line.is_empty())
        };
        let names = section("Commands:").filter_map(|line| line.get(2..)?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        commands.extend(names.map(|name| format!("{command} {name}")));
        // The top-level examples have a description on the same line, so they are skipped.
        if !command.is_empty() {
            examples.extend(section("Examples:").flat_map(invocations));
        }
    }
    assert_no_faults(examples.iter().filter_map(|example| refusal(&sandbox, example)));
    assert!(examples.len() > 20, "only {} examples were found", examples.len());
}

#[test]
fn a_wrong_command_option_value_or_setting_is_caught() {
    for line in [
        "snugfit plans",
        "$ sudo snugfit run --disks 1GiB -- true",
        "cat a | snugfit simulate - --boot-time soon > b",
        "snugfit serve --set limits.node=3 &",
    ] {
        assert!(refusal(&Sandbox::new(), &invocations(line)[0]).is_some(), "{line}");
    }
    assert!(invocations("helm install snugfit charts/snugfit -n snugfit").is_empty());
}
