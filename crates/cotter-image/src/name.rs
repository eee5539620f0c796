//! Demangling.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::OnceLock;

use cpp_demangle::DemangleOptions;

/// Substitutions let a short C++ name stand for an exponentially long one.
const MAX_DEMANGLED_LENGTH: usize = 1 << 16;

/// The source form of a Rust or C++ name. Any other name, and a suffix like `@plt`, is kept.
///
/// ```
/// assert_eq!(cotter_image::demangle("_ZN5shape4areaEi"), "shape::area(int)");
/// ```
pub fn demangle(name: &str) -> Cow<'_, str> {
    demangle_with(name, DemangleOptions::new(), &['@'])
}

/// Like [`demangle`], but without a C++ function's parameters and return type.
///
/// ```
/// assert_eq!(cotter_image::demangle_without_parameters("_ZN5shape4areaEi"), "shape::area");
/// ```
pub fn demangle_without_parameters(name: &str) -> Cow<'_, str> {
    // The library drops a clone's suffix with the parameters, and `f.cold` must not pass for `f`.
    let is_cpp = name.starts_with("_Z") && rustc_demangle::try_demangle(name).is_err();
    let suffix_marks: &[char] = if is_cpp { &['@', '.'] } else { &['@'] };
    demangle_with(name, DemangleOptions::new().no_params().no_return_type(), suffix_marks)
}

fn demangle_with<'a>(
    name: &'a str,
    options: DemangleOptions,
    suffix_marks: &[char],
) -> Cow<'a, str> {
    if !is_mangled(name) {
        return name.into();
    }
    let (mangled, suffix) = name.split_at(name.find(suffix_marks).unwrap_or(name.len()));
    let mut text = BoundedText(String::new());
    // Rust's older names are valid C++ too.
    let written = match rustc_demangle::try_demangle(mangled) {
        Ok(rust) => write!(text, "{rust:#}"),
        Err(_) => cpp_demangle::Symbol::new(mangled)
            .map_or(Err(fmt::Error), |cpp| cpp.structured_demangle(&mut text, &options)),
    };
    written.map_or(name.into(), |()| (text.0 + suffix).into())
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

struct BoundedText(String);

impl Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_LENGTH { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A name that remembers its demangled forms.
#[derive(Clone, Debug)]
pub struct Name {
    pub raw: Box<str>,
    demangled: OnceLock<Box<str>>,
    without_parameters: OnceLock<Box<str>>,
}

impl Name {
    pub fn new(raw: impl Into<Box<str>>) -> Self {
        Self { raw: raw.into(), demangled: OnceLock::new(), without_parameters: OnceLock::new() }
    }

    pub fn demangled(&self) -> &str {
        self.demangled.get_or_init(|| demangle(&self.raw).into())
    }

    fn without_parameters(&self) -> &str {
        self.without_parameters.get_or_init(|| demangle_without_parameters(&self.raw).into())
    }
}

/// A demangled name to look for, with or without parameters.
pub struct SourceName<'a> {
    text: &'a str,
    /// Part of every mangled form of `text`, which spares demangling nearly all other names.
    identifier: &'a str,
}

impl<'a> SourceName<'a> {
    pub fn new(text: &'a str) -> Self {
        let path = text.split(['(', '<', '@', '.']).next().unwrap_or_default();
        let is_plain = path.bytes().all(|c| c.is_ascii_alphanumeric() || b"_:~".contains(&c));
        // Operators, and the commonest classes of `std`, are mangled as abbreviations.
        let is_spelled_out = is_plain && !path.starts_with("std::") && !path.contains("operator");
        let last = path.rsplit([':', '~']).find(|word| !word.is_empty());
        Self { text, identifier: last.filter(|_| is_spelled_out).unwrap_or_default() }
    }

    pub fn matches(&self, name: &Name) -> bool {
        is_mangled(&name.raw)
            && name.raw.contains(self.identifier)
            && (name.without_parameters() == self.text
                || self.text.contains('(') && name.demangled() == self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_found_in_both_forms() {
        for [raw, full, short] in [
            ["_ZN1a1bEPKc@plt", "a::b(char const*)@plt", "a::b@plt"],
            ["_Z3maxIiET_S0_", "int max<int>(int)", "max<int>"],
            ["_ZN3BoxD1Ev", "Box::~Box()", "Box::~Box"],
            ["_Znwm", "operator new(unsigned long)", "operator new"],
            ["_ZN3BoxplEi", "Box::operator+(int)", "Box::operator+"],
            ["_ZNSs5clearEv", "std::string::clear()", "std::string::clear"],
            ["_Z1fv.cold", "f() [clone .cold]", "f.cold"],
            ["_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", "core::fmt::write"],
            ["_RNvCs1234_5krate3run", "krate::run", "krate::run"],
        ] {
            assert_eq!([demangle(raw), demangle_without_parameters(raw)], [full, short]);
            assert!(SourceName::new(full).matches(&Name::new(raw)), "{full}");
            assert!(SourceName::new(short).matches(&Name::new(raw)), "{short}");
        }
    }

    #[test]
    fn other_names_are_kept() {
        for name in ["", "i", "main", "_Z", "_Zbad", "_Run", "write@plt"] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn a_name_that_expands_without_bound_is_kept() {
        let doubling = ('0'..='9').chain('A'..='Z').map(|n| format!("S_IS{n}_S{n}_E"));
        let name = format!("_Z1f1AIiE{}", doubling.collect::<String>());
        assert_eq!(demangle(&name), name);
    }
}
