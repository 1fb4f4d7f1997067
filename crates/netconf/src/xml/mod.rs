//! A tree of elements: what a message is read into, what data is built as, and what is written.

mod read;

use std::borrow::Cow;
use std::fmt::{self, Write};

pub use read::{Unreadable, read};

type Text = Cow<'static, str>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    /// Empty in a message that gives none. In what we build, empty is the parent's.
    pub namespace: Text,
    pub name: Text,
    pub attributes: Vec<Attribute>,
    pub text: String,
    pub children: Vec<Element>,
    /// It tells a list's entries apart, so no filter leaves it out.
    pub is_key: bool,
}

/// Declarations of prefixes are among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attribute {
    pub namespace: String,
    /// As written, with any prefix.
    pub name: String,
    pub value: String,
}

impl Attribute {
    pub fn local_name(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }
}

impl Element {
    pub fn new(name: impl Into<Text>, children: impl IntoIterator<Item = Self>) -> Self {
        Self { name: name.into(), children: children.into_iter().collect(), ..Self::default() }
    }

    pub fn leaf(name: impl Into<Text>, value: impl ToString) -> Self {
        Self { name: name.into(), text: value.to_string(), ..Self::default() }
    }

    pub fn key(name: &'static str, value: impl ToString) -> Self {
        Self { is_key: true, ..Self::leaf(name, value) }
    }

    pub fn within(self, namespace: &'static str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn with(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    /// A leaf, if there is a value.
    pub fn with_leaf(self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.with(value.map(|value| Self::leaf(name, value)))
    }

    /// A leaf-list.
    pub fn with_leaves(self, name: &'static str, values: impl IntoIterator<Item: ToString>) -> Self {
        self.with(values.into_iter().map(|value| Self::leaf(name, value)))
    }

    pub fn with_attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes.push(Attribute { name: name.into(), value: value.into(), ..Attribute::default() });
        self
    }

    pub fn is(&self, namespace: &str, name: &str) -> bool {
        self.namespace == namespace && self.name == name
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// Its text, less the indentation around it.
    pub fn value(&self) -> &str {
        self.text.trim_ascii()
    }

    /// Those that declare no prefix.
    pub fn plain_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| !attribute.name.starts_with("xmlns:"))
    }
}

fn is_xml_char(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// What XML cannot hold becomes U+FFFD. No `>` is left, so no text can end a NETCONF 1.0 message.
fn escape(f: &mut fmt::Formatter<'_>, text: &str, is_attribute: bool) -> fmt::Result {
    text.chars().try_for_each(|c| match c {
        '<' => f.write_str("&lt;"),
        '>' => f.write_str("&gt;"),
        '&' => f.write_str("&amp;"),
        '\r' => f.write_str("&#13;"),
        '"' | '\n' | '\t' if is_attribute => write!(f, "&#{};", c as u32),
        _ => f.write_char(if is_xml_char(c) { c } else { char::REPLACEMENT_CHARACTER }),
    })
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        let own = Some(("xmlns", &*self.namespace)).filter(|_| !self.namespace.is_empty());
        for (name, value) in own.into_iter().chain(self.attributes.iter().map(|it| (&*it.name, &*it.value))) {
            write!(f, " {name}=\"")?;
            escape(f, value, true)?;
            f.write_char('"')?;
        }
        if self.text.is_empty() && self.children.is_empty() {
            return f.write_str("/>");
        }
        f.write_char('>')?;
        escape(f, &self.text, false)?;
        self.children.iter().try_for_each(|child| child.fmt(f))?;
        write!(f, "</{}>", self.name)
    }
}
