//! Java's globs, with which Nextflow matches a whole path: `**` and `{a,b}` may span folders.

use std::{collections::BTreeSet, iter::Peekable, str::Chars};

#[derive(Debug)]
pub(in crate::runner) struct Glob(Vec<Token>);

#[derive(Debug)]
enum Token {
    Plain(char),
    /// One character of a name, which is in one of these ranges or, if it is negated, in none.
    Class {
        ranges: Vec<(char, char)>,
        is_negated: bool,
    },
    /// `*`, or `**`.
    Run {
        spans_folders: bool,
    },
    /// Matching goes on at each of these positions.
    Fork(Vec<usize>),
}

/// Every position in a glob that the text so far can lead to.
pub(in crate::runner) struct Progress<'a> {
    tokens: &'a [Token],
    positions: BTreeSet<usize>,
}

impl Glob {
    /// `None` if a bracket or brace is not closed.
    pub(in crate::runner) fn parse(text: &str) -> Option<Self> {
        let (mut tokens, mut characters) = (Vec::new(), text.chars().peekable());
        // For each open brace: the position of its fork, and the end of each finished alternative.
        let mut braces: Vec<(usize, Vec<usize>)> = Vec::new();
        while let Some(character) = characters.next() {
            let here = tokens.len();
            let token = match (character, braces.last_mut()) {
                ('\\', _) => Token::Plain(characters.next()?),
                ('?', _) => Token::Class { ranges: Vec::new(), is_negated: true },
                ('[', _) => class(&mut characters)?,
                ('*', _) => {
                    let spans_folders = characters.next_if_eq(&'*').is_some();
                    let starts_name = matches!(tokens.last(), None | Some(Token::Plain('/')));
                    // As in a shell, `**/` may also stand for no folder at all.
                    if spans_folders && starts_name && characters.peek() == Some(&'/') {
                        tokens.push(Token::Fork(vec![here + 1, here + 3]));
                    }
                    Token::Run { spans_folders }
                }
                ('{', _) => {
                    braces.push((here, Vec::new()));
                    Token::Fork(vec![here + 1])
                }
                (',', Some((fork, ends))) => {
                    tokens[*fork].lead_to(here + 1);
                    ends.push(here);
                    Token::Fork(Vec::new())
                }
                ('}', Some(_)) => {
                    braces.pop()?.1.into_iter().for_each(|end| tokens[end].lead_to(here));
                    continue;
                }
                _ => Token::Plain(character),
            };
            tokens.push(token);
        }
        braces.is_empty().then_some(Self(tokens))
    }

    pub(in crate::runner) fn start(&self) -> Progress<'_> {
        Progress::at(&self.0, vec![0])
    }

    /// Whether the glob ends in `**`, so that everything inside a matching folder matches too.
    pub(in crate::runner) fn is_open_ended(&self) -> bool {
        matches!(self.0.last(), Some(Token::Run { spans_folders: true }))
    }
}

fn class(characters: &mut Peekable<Chars<'_>>) -> Option<Token> {
    let is_negated = characters.next_if_eq(&'!').is_some();
    let mut ranges = Vec::new();
    loop {
        match (characters.next()?, ranges.last_mut()) {
            (']', _) => return Some(Token::Class { ranges, is_negated }),
            ('-', Some((_, last))) if characters.peek() != Some(&']') => {
                *last = characters.next()?
            }
            (one, _) => ranges.push((one, one)),
        }
    }
}

impl Token {
    fn lead_to(&mut self, position: usize) {
        if let Self::Fork(positions) = self {
            positions.push(position);
        }
    }
}

impl<'a> Progress<'a> {
    /// The positions in `pending`, and all that can be reached from them without reading a
    /// character.
    fn at(tokens: &'a [Token], mut pending: Vec<usize>) -> Self {
        let mut positions = BTreeSet::new();
        while let Some(position) = pending.pop() {
            match tokens.get(position).filter(|_| !positions.contains(&position)) {
                Some(Token::Fork(next)) => pending.extend(next),
                Some(Token::Run { .. }) => pending.push(position + 1),
                _ => {}
            }
            positions.insert(position);
        }
        Self { tokens, positions }
    }

    pub(in crate::runner) fn after(&self, text: &str) -> Self {
        let start = Self { tokens: self.tokens, positions: self.positions.clone() };
        text.chars().fold(start, |Self { tokens, positions }, character| {
            let is_in_name = character != '/';
            let next = |position: usize| match tokens.get(position)? {
                Token::Plain(plain) => (*plain == character).then_some(position + 1),
                Token::Class { ranges, is_negated } => {
                    let has =
                        ranges.iter().any(|&(first, last)| (first..=last).contains(&character));
                    (is_in_name && has != *is_negated).then_some(position + 1)
                }
                Token::Run { spans_folders } => (is_in_name || *spans_folders).then_some(position),
                Token::Fork(_) => None,
            };
            Self::at(tokens, positions.into_iter().filter_map(next).collect())
        })
    }

    pub(in crate::runner) fn is_match(&self) -> bool {
        self.positions.contains(&self.tokens.len())
    }

    /// Whether nothing that starts with the text so far can match.
    pub(in crate::runner) fn has_failed(&self) -> bool {
        self.positions.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_match_as_in_java() {
        for (glob, matched, unmatched) in [
            ("s.bam.{crai,csi,bai}", &["s.bam.csi", "s.bam.bai"][..], &["s.bam.", "s.bam.x"][..]),
            ("{a,b/c}/*.txt", &["a/1.txt", "b/c/.txt"], &["b/1.txt", "a/d/1.txt"]),
            ("*.f{,ast}q{.gz,}", &["a.fq", "a.fastq.gz"], &["a.faq", "d/a.fq"]),
            ("**.vcf", &["a.vcf", "d/e/a.vcf"], &["a.vcf.gz"]),
            ("o/a**z", &["o/az", "o/a/b/z"], &["o/b/az"]),
            ("o/**/x", &["o/x", "o/a/b/x"], &["o/ax"]),
            ("{**/x,y}", &["a/b/x", "y"], &["a/y"]),
            ("[!a-c]?[^x-]", &["d1^", "é1-"], &["b1x", "d/x", "d1y"]),
            (r"a\[1\]\*,}", &["a[1]*,}"], &["a1", "a[1]x,}"]),
        ] {
            let parsed = Glob::parse(glob).unwrap();
            let is_match = |path: &&str| parsed.start().after(path).is_match();
            assert!(matched.iter().all(is_match) && !unmatched.iter().any(is_match), "{glob}");
        }
        assert!(["a{b", "a[b", "a\\"].map(Glob::parse).iter().all(Option::is_none));
    }
}
