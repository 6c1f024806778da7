//! The parts of a Markdown page that can be checked.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub(super) const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Default)]
pub(super) struct Page {
    /// From the repository's root.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub spans: Vec<Span>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

/// Fenced code.
pub(super) struct Block {
    pub language: String,
    /// The file that it stands for.
    pub title: Option<String>,
    pub text: String,
}

/// Code within a line.
pub(super) struct Span {
    pub text: String,
    pub is_in_first_column: bool,
}

/// The files below `folder`. All paths are from the repository's root.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(Path::new(ROOT).join(folder)).expect("a folder") {
        let path = folder.join(entry.expect("a file").file_name());
        if Path::new(ROOT).join(&path).is_dir() {
            files.extend(files_in(&path));
        } else {
            files.push(path);
        }
    }
    files
}

pub(super) fn pages() -> Vec<Page> {
    let docs = files_in(Path::new("docs")).into_iter();
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "bench/README.md"];
    docs.chain(others.map(PathBuf::from)).map(Page::read).collect()
}

impl Page {
    pub(super) fn read(path: PathBuf) -> Self {
        let markdown = fs::read_to_string(Path::new(ROOT).join(&path)).expect("a page");
        let mut page = Self { path, ..Self::default() };
        // The text since the last heading or block began, and the cell's place in its row.
        let (mut text, mut column) = (String::new(), 0);
        let mut fence = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    fence = match kind {
                        CodeBlockKind::Fenced(info) => info.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block::new(&fence, &text)),
                Event::Start(Tag::TableCell) => column += 1,
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => column = 0,
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    let is_in_first_column = column == 1;
                    page.spans.push(Span { text: code.into_string(), is_in_first_column });
                }
                _ => {}
            }
        }
        page
    }

    pub(super) fn fault(&self, fault: impl AsRef<str>) -> String {
        format!("{}: {}", self.path.display(), fault.as_ref())
    }
}

impl Block {
    /// `fence` is like `toml title="snugfit.toml"`.
    fn new(fence: &str, text: &str) -> Self {
        let language = fence.split(' ').next().unwrap_or_default().to_owned();
        Self { language, title: fence.split('"').nth(1).map(From::from), text: text.to_owned() }
    }
}

/// As GitHub makes one from a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |character: &char| character.is_alphanumeric() || "-_".contains(*character);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}
