//! Guessing a job's rule from the path of its benchmark, which the workflow's author chose.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

/// Words in a path that say what the file is, and not whose.
const PLAIN_WORDS: [&str; 9] =
    ["benchmark", "benchmarks", "bench", "bmk", "tsv", "txt", "jsonl", "csv", "log"];
const WORD_BREAKS: [char; 2] = ['_', '-'];

/// The rest of `path` after its last folder with a name like `benchmarks`.
pub(super) fn below_benchmarks(path: &Path) -> Option<PathBuf> {
    let is_one = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.split(|it: char| !it.is_alphabetic()).any(|word| word.starts_with("bench"))
    };
    let folder = path.ancestors().skip(1).find(is_one)?;
    path.strip_prefix(folder).ok().map(Path::to_owned)
}

/// The deepest folder that holds all of `files`.
pub(super) fn common_folder(files: &[PathBuf]) -> &Path {
    let mut folders = files.first().into_iter().flat_map(|first| first.ancestors().skip(1));
    folders
        .find(|folder| files.iter().all(|file| file.starts_with(folder)))
        .unwrap_or(Path::new(""))
}

/// The rule of each path: its first folder, or else the last part of its name between dots. Words
/// that differ between paths only in their digits, as `s1` and `s2` do, are samples and not rules.
pub(super) fn of_paths(paths: &[&Path]) -> Vec<String> {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let without_digits = |word: &str| word.replace(|it: char| it.is_ascii_digit(), "");
    // For each word without its digits: the first spelling, and whether there is another.
    let mut spellings = FxHashMap::<String, (&str, bool)>::default();
    let words = paths.iter().flat_map(|path| path.split(['/', '.', '_', '-']));
    for word in words.filter(|word| word.contains(|it: char| it.is_ascii_digit())) {
        let (first, varies) = spellings.entry(without_digits(word)).or_insert((word, false));
        *varies |= *first != word;
    }
    let is_no_rule = |word: &str| {
        let is_sample = word.contains(|it: char| it.is_ascii_digit())
            && spellings.get(&without_digits(word)).is_some_and(|&(_, varies)| varies);
        is_sample || PLAIN_WORDS.contains(&&*word.to_lowercase())
    };
    let of_path = |path: &str| {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut parts = folders.split('/').chain(name.rsplit('.'));
        parts.find_map(|part| trimmed(part, is_no_rule)).unwrap_or("job").to_owned()
    };
    paths.iter().map(|path| of_path(path)).collect()
}

/// `part` without the unwanted words at its ends, if anything is left.
fn trimmed(mut part: &str, is_unwanted: impl Fn(&str) -> bool) -> Option<&str> {
    while let Some((rest, _)) = part.rsplit_once(WORD_BREAKS).filter(|it| is_unwanted(it.1)) {
        part = rest;
    }
    while let Some((_, rest)) = part.split_once(WORD_BREAKS).filter(|it| is_unwanted(it.0)) {
        part = rest;
    }
    Some(part).filter(|part| !part.is_empty() && !is_unwanted(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_is_found_in_the_usual_layouts() {
        for (paths, rule) in [
            (["align/liver.tsv", "align/brain.tsv"], "align"),
            (["bowtie2/liver.tsv", "bowtie2/brain.tsv"], "bowtie2"),
            (["A.bwa_map.benchmark.txt", "B.bwa_map.benchmark.txt"], "bwa_map"),
            (["SRR101/sort.tsv", "SRR2/sort.tsv"], "sort"),
            (["sort.s1.txt", "sort.s2.txt"], "sort"),
            (["call_chr1_s1.jsonl", "call_chr2_s2.jsonl"], "call"),
            (["s1-mark_dups_benchmark.txt", "s2-mark_dups_benchmark.txt"], "mark_dups"),
            (["1.tsv", "2.tsv"], "job"),
        ] {
            assert_eq!(of_paths(&paths.map(Path::new)), [rule; 2], "{paths:?}");
        }
        let below = below_benchmarks(Path::new("/data/Benchmarks/align/bench.tsv"));
        assert_eq!(below, Some("align/bench.tsv".into()));
        assert_eq!(below_benchmarks(Path::new("/workbench/logs/align/a.tsv")), None);
    }
}
