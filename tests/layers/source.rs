//! Parses crates into their modules, and the names that each module defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The header line that makes a module pure, and with it all the modules inside it.
pub const PURE: &str = "Pure: no clock, file, variable, thread, socket or process.";
/// Starts the header line that exempts a module inside a pure one.
const NOT_PURE: &str = "Not pure:";

/// A path such as `hqt::cli::run`, as its segments.
pub type Name = Vec<String>;

pub fn extended(name: &[String], last: &str) -> Name {
    [name, &[last.to_owned()]].concat()
}

#[derive(Default)]
pub struct Source {
    pub modules: BTreeMap<Name, Module>,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub is_pure: bool,
    /// In the order of the `mod` lines.
    pub children: Vec<String>,
    /// The functions, types and constants that it defines.
    pub items: BTreeSet<String>,
    /// What `use` brings into scope, with the paths as they are written.
    pub imports: BTreeMap<String, Name>,
    pub mentions: Vec<Mention>,
}

pub struct Mention {
    pub what: Mentioned,
    pub line: usize,
    /// The item that it is part of, such as `read` or `Catalog::load`. Empty for a `use`.
    pub within: Name,
}

pub enum Mentioned {
    /// As it is written.
    Path(Name),
    Method(String),
    Macro(String),
}

impl Source {
    pub fn add_crate(&mut self, name: &str, root: &Path) {
        self.add_file(vec![name.to_owned()], root, root.parent().unwrap());
    }

    /// `folder` is where the files of the module's children are.
    fn add_file(&mut self, name: Name, file: &Path, folder: &Path) {
        let text = std::fs::read_to_string(file).unwrap();
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.add_module(name, file, folder, &parsed.attrs, &parsed.items);
    }

    fn add_module(
        &mut self,
        name: Name,
        file: &Path,
        folder: &Path,
        header: &[syn::Attribute],
        items: &[syn::Item],
    ) {
        let parent = self.modules.get(&name[..name.len() - 1]);
        let inherits_purity = parent.is_some_and(|parent| parent.is_pure);
        let mut collector = Collector::default();
        collector.module.file = file.to_owned();
        collector.module.is_pure =
            has_line(header, PURE) || (inherits_purity && !has_line(header, NOT_PURE));

        let mut children = Vec::new();
        for item in items {
            match item {
                syn::Item::Mod(child) if is_test_code(&child.attrs) => {}
                syn::Item::Mod(child) => {
                    collector.module.children.push(child.ident.to_string());
                    children.push(child);
                }
                other => collector.visit_item(other),
            }
        }
        self.modules.insert(name.clone(), collector.module);

        for child in children {
            let childs_name = extended(&name, &child.ident.to_string());
            let childs_folder = folder.join(child.ident.to_string());
            let flat_file = childs_folder.with_extension("rs");
            if let Some((_, items)) = &child.content {
                self.add_module(childs_name, file, &childs_folder, &child.attrs, items);
            } else if flat_file.exists() {
                self.add_file(childs_name, &flat_file, &childs_folder);
            } else {
                self.add_file(childs_name, &childs_folder.join("mod.rs"), &childs_folder);
            }
        }
    }

    /// A crate called `demo` with these files, of which the first is its root.
    pub fn demo(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        let mut source = Self::default();
        source.add_crate("demo", &folder.path().join(files[0].0));
        for module in source.modules.values_mut() {
            module.file = module.file.strip_prefix(folder.path()).unwrap().to_owned();
        }
        source
    }
}

impl Module {
    /// `FILE:LINE`, for a message.
    pub fn place_of(&self, mention: &Mention) -> String {
        let file = self.file.strip_prefix(hqt_tests::checkout());
        format!("{}:{}", file.unwrap_or(&self.file).display(), mention.line)
    }
}

fn has_line(header: &[syn::Attribute], start: &str) -> bool {
    header.iter().any(|attribute| {
        if let syn::Meta::NameValue(doc) = &attribute.meta
            && let syn::Expr::Lit(value) = &doc.value
            && let syn::Lit::Str(line) = &value.lit
        {
            line.value().trim_start().starts_with(start)
        } else {
            false
        }
    })
}

fn is_test_code(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|condition| condition == "test")
    })
}

#[derive(Default)]
struct Collector {
    module: Module,
    within: Name,
}

impl Collector {
    fn mention(&mut self, what: Mentioned, span: Span) {
        self.module.mentions.push(Mention {
            what,
            line: span.start().line,
            within: self.within.clone(),
        });
    }

    /// A lone word in lower case is most often a variable, so it counts only where it is called.
    fn mention_unless_variable(&mut self, path: Name, span: Span) {
        if path.len() > 1 || path[0].starts_with(char::is_uppercase) {
            self.mention(Mentioned::Path(path), span);
        }
    }

    fn import(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let (last, alias) = match tree {
            syn::UseTree::Path(path) => {
                return self.import(&extended(prefix, &path.ident.to_string()), &path.tree);
            }
            syn::UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(prefix, tree);
                }
                return;
            }
            syn::UseTree::Glob(glob) => {
                return self.mention(Mentioned::Path(prefix.to_vec()), glob.star_token.span);
            }
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let path = if last == "self" {
            prefix.to_vec()
        } else {
            extended(prefix, &last.to_string())
        };
        let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module.imports.insert(alias, path.clone());
        self.mention(Mentioned::Path(path), last.span());
    }

    /// The arguments of macros and attributes have no fixed syntax, so this looks for what is
    /// shaped like a path or a call.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let is_sign = |index: usize, wanted: char| match tokens.get(index) {
            Some(TokenTree::Punct(sign)) => sign.as_char() == wanted,
            _ => false,
        };
        let mut next = 0;
        while let Some(token) = tokens.get(next) {
            let follows_dot = next > 0 && is_sign(next - 1, '.');
            next += 1;
            let first = match token {
                TokenTree::Ident(first) => first,
                TokenTree::Group(group) => {
                    self.scan(group.stream());
                    continue;
                }
                _ => continue,
            };
            let mut path = vec![first.to_string()];
            while is_sign(next, ':')
                && is_sign(next + 1, ':')
                && let Some(TokenTree::Ident(segment)) = tokens.get(next + 2)
            {
                path.push(segment.to_string());
                next += 3;
            }
            let is_called = match tokens.get(next) {
                Some(TokenTree::Group(group)) => group.delimiter() == Delimiter::Parenthesis,
                _ => false,
            };
            if is_called && follows_dot && path.len() == 1 {
                self.mention(Mentioned::Method(first.to_string()), first.span());
            } else if is_called {
                self.mention(Mentioned::Path(path), first.span());
            } else {
                self.mention_unless_variable(path, first.span());
            }
        }
    }
}

impl<'ast> Visit<'ast> for Collector {
    fn visit_item(&mut self, item: &'ast syn::Item) {
        let (attributes, name) = match item {
            syn::Item::Const(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            syn::Item::Static(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Type(item) => (&item.attrs, Some(&item.ident)),
            syn::Item::Impl(item) => (&item.attrs, None),
            syn::Item::Use(item) => (&item.attrs, None),
            other => return visit::visit_item(self, other),
        };
        if is_test_code(attributes) {
            return;
        }
        let outer = self.within.clone();
        if outer.is_empty()
            && let Some(name) = name
        {
            self.module.items.insert(name.to_string());
            self.within = vec![name.to_string()];
        }
        visit::visit_item(self, item);
        self.within = outer;
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_item_impl(&mut self, block: &'ast syn::ItemImpl) {
        let syn::Type::Path(own_type) = &*block.self_ty else {
            return visit::visit_item_impl(self, block);
        };
        if let Some((_, implemented, _)) = &block.trait_ {
            self.visit_path(implemented);
        }
        let type_name = own_type.path.segments.last().unwrap().ident.to_string();
        for member in &block.items {
            match member {
                syn::ImplItem::Fn(method) if is_test_code(&method.attrs) => {}
                syn::ImplItem::Fn(method) => {
                    let name = vec![type_name.clone(), method.sig.ident.to_string()];
                    let outer = std::mem::replace(&mut self.within, name);
                    self.visit_type_path(own_type);
                    self.visit_impl_item_fn(method);
                    self.within = outer;
                }
                other => self.visit_impl_item(other),
            }
        }
    }

    /// `pub(super)` and `pub(in path)` import nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    fn visit_path(&mut self, path: &'ast syn::Path) {
        let segments = path.segments.iter();
        let name = segments.map(|segment| segment.ident.to_string()).collect();
        self.mention_unless_variable(name, path.segments[0].ident.span());
        visit::visit_path(self, path);
    }

    fn visit_expr_call(&mut self, call: &'ast syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func
            && let Some(name) = function.path.get_ident()
        {
            self.mention(Mentioned::Path(vec![name.to_string()]), name.span());
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_expr_method_call(&mut self, call: &'ast syn::ExprMethodCall) {
        let method = Mentioned::Method(call.method.to_string());
        self.mention(method, call.method.span());
        visit::visit_expr_method_call(self, call);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        let name = &call.path.segments.last().unwrap().ident;
        self.mention(Mentioned::Macro(name.to_string()), name.span());
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &'ast syn::MetaList) {
        self.scan(attribute.tokens.clone());
    }
}
