//! The library's modules, and the file that defines what each path names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use crate::parse::{Names, Path};

/// A crate without its tests. A file is named by its path below `src`.
#[derive(Default)]
pub(crate) struct Source {
    modules: BTreeMap<Path, Module>,
    texts: BTreeMap<String, String>,
}

pub(crate) struct Module {
    pub file: String,
    pub names: Names,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Definition<'a> {
    pub file: &'a str,
    pub name: String,
}

enum Target<'a> {
    Module(Path),
    Item(Definition<'a>),
}

/// The names whose imports are being followed. An import such as `use a::a` leads back to itself.
type Trail = Vec<(Path, String)>;

impl Source {
    pub(crate) fn of_library() -> Self {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
        Self::load(&|file| fs::read_to_string(format!("{root}/{file}")).ok())
    }

    pub(crate) fn of_texts(files: &[(&str, &str)]) -> Self {
        Self::load(&|file| files.iter().find(|it| it.0 == file).map(|it| it.1.to_owned()))
    }

    /// Follows the `mod` lines from `lib.rs`, so files that only tests declare are never read.
    fn load(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut source = Self::default();
        let mut pending: Vec<(Path, Option<Module>)> = vec![(Path::new(), None)];
        while let Some((path, inline)) = pending.pop() {
            let mut module = inline.unwrap_or_else(|| {
                let stem = if path.is_empty() { "lib".to_owned() } else { path.join("/") };
                let (file, text) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
                    .into_iter()
                    .find_map(|file| read(&file).map(|text| (file, text)))
                    .unwrap_or_else(|| panic!("the module {stem} has no file"));
                let syntax = syn::parse_file(&text).unwrap_or_else(|it| panic!("{file}: {it}"));
                source.texts.insert(file.clone(), text);
                Module { file, names: Names::of(&syntax.items) }
            });
            for child in std::mem::take(&mut module.names.children) {
                let names = child.content.map(|(_, items)| Names::of(&items));
                let inline = names.map(|names| Module { file: module.file.clone(), names });
                pending.push(([&path[..], &[child.ident.to_string()]].concat(), inline));
            }
            source.modules.insert(path, module);
        }
        source
    }

    pub(crate) fn modules(&self) -> impl Iterator<Item = (&Path, &Module)> {
        self.modules.iter()
    }

    /// Which of `words` the module's file has, outside its comments and tests.
    pub(crate) fn words_in<'w>(&self, module: &Module, words: &[&'w str]) -> Vec<&'w str> {
        let product = self.texts[&module.file].split("#[cfg(test)]\nmod tests {").take(1);
        let code = product.flat_map(str::lines).filter(|line| !line.trim_start().starts_with("//"));
        let has = |word: &&str| code.clone().any(|line| line.contains(word));
        words.iter().copied().filter(has).collect()
    }

    /// The items of this crate that `path` can name in `module`, with re-exports followed.
    pub(crate) fn definitions(&self, module: &Path, path: &[String]) -> Vec<Definition<'_>> {
        let targets = self.resolve(module, path, &mut Trail::new()).into_iter();
        targets
            .filter_map(|it| if let Target::Item(item) = it { Some(item) } else { None })
            .collect()
    }

    fn resolve(&self, from: &Path, path: &[String], trail: &mut Trail) -> Vec<Target<'_>> {
        let mut found: Vec<Target<'_>> = Vec::new();
        for (position, name) in path.iter().enumerate() {
            let module = match found.iter().find_map(Target::as_module) {
                Some(module) => module.clone(),
                None if position == 0 => from.clone(),
                // The rest of the path is a variant or an associated item, or is in another crate.
                None => break,
            };
            found = match name.as_str() {
                "crate" => vec![Target::Module(Path::new())],
                "self" => vec![Target::Module(module.clone())],
                "super" => vec![Target::Module(module[..module.len().saturating_sub(1)].to_vec())],
                _ => self.look_up(&module, name, trail),
            };
            let Module { file, names } = &self.modules[&module];
            if found.is_empty() && position > 0 && names.imported_as(name).next().is_none() {
                // The path compiles, so a macro in that module defines the item.
                found.push(Target::Item(Definition { file, name: name.clone() }));
            }
        }
        found
    }

    /// One name can be both a module and a function, so there can be several targets.
    fn look_up(&self, module: &Path, name: &str, trail: &mut Trail) -> Vec<Target<'_>> {
        let Module { file, names } = &self.modules[module];
        let mut found = Vec::new();
        let child = [&module[..], &[name.to_owned()]].concat();
        if self.modules.contains_key(&child) {
            found.push(Target::Module(child));
        }
        if names.items.contains(name) {
            found.push(Target::Item(Definition { file, name: name.to_owned() }));
        }
        let step = (module.clone(), name.to_owned());
        if trail.contains(&step) {
            return found;
        }
        trail.push(step);
        for path in names.imported_as(name) {
            found.extend(self.resolve(module, path, trail));
        }
        if found.is_empty() {
            for glob in names.imported_as("*") {
                let targets = self.resolve(module, glob, trail);
                for other in targets.iter().filter_map(Target::as_module) {
                    found.extend(self.look_up(other, name, trail));
                }
            }
        }
        trail.pop();
        found
    }
}

impl Module {
    /// The names that follow `root` in the paths that the module uses or re-exports.
    pub(crate) fn names_below(&self, root: &str) -> BTreeSet<&str> {
        let paths = self.names.imports.iter().map(|(_, path)| path).chain(&self.names.mentions);
        paths.filter(|path| path.len() > 1 && path[0] == root).map(|path| &*path[1]).collect()
    }
}

impl Target<'_> {
    fn as_module(&self) -> Option<&Path> {
        if let Self::Module(path) = self { Some(path) } else { None }
    }
}

#[test]
fn nested_imports_and_paths_in_code_are_found() {
    let code = "use crate::{a::{B, C}, d,\n e::F}; pub use crate::i::J;
        fn f(_: crate::k::L) { crate::g::h(x, y); m!(x, [crate::n::o()]); } // crate::z";
    let source = Source::of_texts(&[("lib.rs", code)]);
    let found = source.modules[&Path::new()].names_below("crate");
    assert_eq!(Vec::from_iter(found), ["a", "d", "e", "g", "i", "k", "n"]);
}
