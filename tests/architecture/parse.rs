//! Collects what a module defines, imports and mentions, leaving out its `#[cfg(test)]` code.

use std::{collections::BTreeSet, mem};

use syn::{
    Attribute, ImplItem, Item, ItemMod, Type, UseTree, Visibility,
    buffer::{Cursor, TokenBuffer},
    visit::{self, Visit},
};

/// The segments of a path such as `crate::plan::Policy`.
pub(crate) type Path = Vec<String>;

/// The names in one module. An item or import inside a function counts as the module's.
#[derive(Default)]
pub(crate) struct Names {
    pub items: BTreeSet<String>,
    /// Each name that a `use` binds, with its path. A glob's name is `*`.
    pub imports: Vec<(String, Path)>,
    /// The paths that the module uses. A `pub use` alone is not a use.
    pub mentions: BTreeSet<Path>,
    /// The types for which the module has methods, those of traits included.
    pub implemented: BTreeSet<Path>,
    /// The functions and methods that are not private, in order.
    pub shared_functions: Vec<String>,
    pub children: Vec<ItemMod>,
}

impl Names {
    pub(crate) fn of(items: &[Item]) -> Self {
        let mut names = Self::default();
        items.iter().for_each(|item| names.visit_item(item));
        names
    }

    pub(crate) fn imported_as(&self, name: &str) -> impl Iterator<Item = &Path> {
        self.imports.iter().filter(move |(bound, _)| bound == name).map(|(_, path)| path)
    }

    fn add_imports(&mut self, tree: &UseTree, mut path: Path, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_imports(tree, path.clone(), is_private);
                }
                return;
            }
            UseTree::Name(name) => (Some(&name.ident), None),
            UseTree::Rename(name) => (Some(&name.ident), Some(name.rename.to_string())),
            UseTree::Glob(_) => (None, Some("*".to_owned())),
        };
        path.extend(last.filter(|&last| last != "self").map(ToString::to_string));
        if is_private {
            // A trait is used through its methods, so its import may be its only mention.
            self.mentions.insert(path.clone());
        }
        self.imports.extend(alias.or_else(|| path.last().cloned()).map(|name| (name, path)));
    }

    /// Finds the paths among the arguments of a macro or attribute, which syn does not parse.
    fn scan(&mut self, mut cursor: Cursor<'_>) {
        let mut path = Path::new();
        // The punctuation since the last token of another kind.
        let mut marks = String::new();
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((mark, _)) = cursor.punct() {
                marks.push(mark.as_char());
            } else {
                let marks = mem::take(&mut marks);
                if marks != "::" {
                    self.mentions.insert(mem::take(&mut path));
                }
                if let Some((inside, ..)) = cursor.any_group() {
                    self.scan(inside);
                }
                let is_member = marks.ends_with('.') && !marks.ends_with("..");
                path.extend(cursor.ident().filter(|_| !is_member).map(|it| it.0.to_string()));
            }
            cursor = next;
        }
        self.mentions.insert(path);
    }

    fn add_function(&mut self, visibility: &Visibility, signature: &syn::Signature) {
        if !matches!(visibility, Visibility::Inherited) {
            self.shared_functions.push(signature.ident.to_string());
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_for_tests(attributes) {
            self.items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, child: &ItemMod) {
        self.children.push(child.clone());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_imports(&item.tree, Path::new(), matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.add_function(&function.vis, &function.sig);
        visit::visit_item_fn(self, function);
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        let is_method = |it: &ImplItem| matches!(it, ImplItem::Fn(it) if !is_for_tests(&it.attrs));
        if let Type::Path(owner) = &*block.self_ty
            && block.items.iter().any(is_method)
        {
            self.implemented.insert(segments(&owner.path));
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            self.add_function(&method.vis, &method.sig);
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(TokenBuffer::new2(list.tokens.clone()).begin());
    }

    /// The path in `pub(in path)` is not a use.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn segments(path: &syn::Path) -> Path {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|cfg| cfg.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}
