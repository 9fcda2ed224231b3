//! The rule that a statement does one thing, and that a loop or an `if` is written as one.
//!
//! It bans five idioms, most of which clippy has no lint for. It holds for tests too.

use std::path::Path;

use proc_macro2::Span;
use syn::visit::{self, Visit};
use syn::{Expr, Pat};

/// A message for each banned idiom in the Rust files under `folder`.
pub fn breaches(folder: &Path) -> Vec<String> {
    let mut breaches = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            breaches.extend(self::breaches(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(hqt_tests::checkout()).unwrap().display();
            for breach in breaches_in(&std::fs::read_to_string(&path).unwrap()) {
                breaches.push(format!("{name}:{breach}"));
            }
        }
    }
    breaches
}

fn breaches_in(text: &str) -> Vec<String> {
    let mut finder = Finder::default();
    finder.visit_file(&syn::parse_file(text).unwrap());
    finder.breaches
}

#[derive(Default)]
struct Finder {
    breaches: Vec<String>,
}

impl Finder {
    fn report(&mut self, place: Span, advice: &str) {
        let line = place.start().line;
        self.breaches.push(format!("{line}: {advice}"));
    }
}

impl<'ast> Visit<'ast> for Finder {
    /// `let (a, b) = (x, y)`
    fn visit_local(&mut self, local: &'ast syn::Local) {
        if let Pat::Tuple(_) = local.pat
            && let Some(init) = &local.init
            && let Expr::Tuple(_) = *init.expr
            && init.diverge.is_none()
        {
            self.report(local.let_token.span, "write a `let` for each name");
        }
        visit::visit_local(self, local);
    }

    /// `(a, b) = (x, y)`
    fn visit_expr_assign(&mut self, assignment: &'ast syn::ExprAssign) {
        if let Expr::Tuple(_) = *assignment.left
            && let Expr::Tuple(_) = *assignment.right
        {
            self.report(assignment.eq_token.span, "assign each in its own statement");
        }
        visit::visit_expr_assign(self, assignment);
    }

    /// `.for_each(..)`, `.filter(|_| condition)` and `.extend(condition.then(..))`
    fn visit_expr_method_call(&mut self, call: &'ast syn::ExprMethodCall) {
        let place = call.method.span();
        match (call.method.to_string().as_str(), call.args.first()) {
            ("for_each", _) => self.report(place, "write a `for` loop"),
            ("filter", Some(Expr::Closure(test)))
                if matches!(test.inputs.first(), Some(Pat::Wild(_))) =>
            {
                self.report(place, "write an `if`");
            }
            ("extend", Some(Expr::MethodCall(argument)))
                if argument.method == "then" || argument.method == "then_some" =>
            {
                self.report(place, "write an `if`");
            }
            _ => {}
        }
        visit::visit_expr_method_call(self, call);
    }
}

#[test]
fn each_idiom_is_found_and_its_plain_relatives_are_not() {
    let in_function = |statement: &str| breaches_in(&format!("fn f() {{ {statement}; }}"));
    for (statement, advice) in [
        ("let (a, b) = (1, 2)", "1: write a `let` for each name"),
        ("(a, b) = (1, 2)", "1: assign each in its own statement"),
        ("all.iter().for_each(g)", "1: write a `for` loop"),
        ("one.filter(|_| is_so)", "1: write an `if`"),
        ("all.extend(is_so.then(g))", "1: write an `if`"),
    ] {
        assert_eq!(in_function(statement), [advice]);
    }
    for statement in [
        "let (a, b) = pair()",
        "let (Some(a), Some(b)) = (x, y) else { return }",
        "one.filter(|one| one.is_so)",
        "all.extend(others)",
    ] {
        assert_eq!(in_function(statement), [""; 0], "{statement}");
    }
}
