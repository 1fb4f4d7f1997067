//! Reads one message. Each limit is checked as the text is read, so that none can be made to cost time.

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{NamespaceError, QName, ResolveResult};
use quick_xml::{NsReader, XmlVersion};

use super::{Attribute, Element, is_xml_char};

const MAX_DEPTH: usize = 32;
const MAX_ELEMENTS: usize = 8192;
const MAX_ATTRIBUTES: usize = 64;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug)]
pub struct Unreadable {
    pub is_over_a_limit: bool,
    pub cause: String,
    /// The outermost element's, if it was read: the refusal needs its `message-id`.
    pub attributes: Vec<Attribute>,
}

fn malformed(cause: impl ToString) -> Unreadable {
    Unreadable { is_over_a_limit: false, cause: cause.to_string(), attributes: Vec::new() }
}

fn over(limit: usize, what: &str) -> Unreadable {
    Unreadable {
        is_over_a_limit: true,
        ..malformed(format!("the message is over the limit of {limit} {what}"))
    }
}

impl From<quick_xml::Error> for Unreadable {
    fn from(error: quick_xml::Error) -> Self {
        match error {
            quick_xml::Error::Namespace(NamespaceError::TooManyBindings(limit)) => {
                over(limit, "namespaces in scope")
            }
            _ => malformed(format!("the XML is not well-formed: {error}")),
        }
    }
}

pub fn read(message: &[u8]) -> Result<Element, Unreadable> {
    let (text, rest) = message.utf8_chunks().next().map_or(("", &[][..]), |it| (it.valid(), it.invalid()));
    let mut tree = Tree::default();
    let read = tree.read(text.trim_start_matches('\u{feff}').trim_ascii_start());
    let root = tree.root.or(tree.open.into_iter().next());
    match (if rest.is_empty() { read } else { Err(malformed("the message is not UTF-8")) }, root) {
        (Ok(()), root) => root.ok_or_else(|| malformed("the message holds no element")),
        (Err(error), root) => Err(Unreadable { attributes: root.unwrap_or_default().attributes, ..error }),
    }
}

#[derive(Default)]
struct Tree {
    open: Vec<Element>,
    root: Option<Element>,
    elements: usize,
}

impl Tree {
    fn read(&mut self, text: &str) -> Result<(), Unreadable> {
        let mut reader = NsReader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader.read_event()? {
                Event::Start(start) => self.start(element(&reader, &start)?)?,
                Event::End(_) => match (self.open.pop(), self.open.last_mut()) {
                    (ended, Some(parent)) => parent.children.extend(ended),
                    (ended, None) => self.root = ended,
                },
                Event::Text(text) => self.text(&text.xml10_content())?,
                Event::CData(text) => self.text(&text.xml10_content())?,
                Event::GeneralRef(name) => match (name.resolve_char_ref()?, resolve_xml_entity(&name)) {
                    (Some(c), _) => self.text(c.encode_utf8(&mut [0; 4]))?,
                    (_, Some(text)) => self.text(text)?,
                    _ => return Err(malformed("the XML refers to an entity that is not predefined")),
                },
                Event::DocType(_) => return Err(malformed("NETCONF allows no DTD: remove the DOCTYPE")),
                Event::Eof if self.open.is_empty() => return Ok(()),
                Event::Eof => return Err(malformed("the XML ends inside an element")),
                Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
            }
        }
    }

    fn start(&mut self, element: Element) -> Result<(), Unreadable> {
        self.elements += 1;
        if self.root.is_some() {
            return Err(malformed("the message has more than one outermost element"));
        } else if self.open.len() == MAX_DEPTH {
            return Err(over(MAX_DEPTH, "levels of elements"));
        } else if self.elements > MAX_ELEMENTS {
            return Err(over(MAX_ELEMENTS, "elements"));
        }
        self.open.push(element);
        Ok(())
    }

    fn text(&mut self, text: &str) -> Result<(), Unreadable> {
        match self.open.last_mut() {
            Some(element) => element.text += allowed(text)?,
            None if text.trim_ascii().is_empty() => {}
            None => return Err(malformed("the message has text outside its element")),
        }
        Ok(())
    }
}

fn allowed(text: &str) -> Result<&str, Unreadable> {
    Some(text)
        .filter(|text| text.chars().all(is_xml_char))
        .ok_or_else(|| malformed("XML allows no control characters"))
}

fn element(reader: &NsReader<&[u8]>, start: &BytesStart) -> Result<Element, Unreadable> {
    let namespace = namespace_of(start.name(), reader.resolver().resolve_element(start.name()).0)?;
    let mut element = Element::new(start.local_name().into_inner().to_owned(), []);
    element.namespace = namespace.into();
    for (index, attribute) in start.attributes().enumerate() {
        if index == MAX_ATTRIBUTES {
            return Err(over(MAX_ATTRIBUTES, "attributes on an element"));
        }
        let attribute = attribute.map_err(quick_xml::Error::from)?;
        let namespace = namespace_of(attribute.key, reader.resolver().resolve_attribute(attribute.key).0)?;
        let value = allowed(&attribute.normalized_value(XmlVersion::Implicit1_0)?)?.to_owned();
        if attribute.key.0 != "xmlns" {
            element.attributes.push(Attribute { namespace, name: attribute.key.0.into(), value });
        }
    }
    Ok(element)
}

/// Also checks the name, since a reply repeats those of a request's attributes.
fn namespace_of(QName(name): QName, resolved: ResolveResult) -> Result<String, Unreadable> {
    let namespace = match resolved {
        ResolveResult::Bound(namespace) => Some(namespace.0),
        ResolveResult::Unbound => Some(""),
        ResolveResult::Unknown(_) => None,
    };
    if name.len().max(namespace.map_or(0, str::len)) > MAX_NAME_BYTES {
        return Err(over(MAX_NAME_BYTES, "bytes in a name or a namespace"));
    }
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    if !name.splitn(2, ':').all(is_name) {
        return Err(malformed(format!("{name:?} is no XML name")));
    }
    namespace.map(Into::into).ok_or_else(|| malformed(format!("the prefix of {name} is not declared")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn prefixes_references_and_cdata_are_resolved() {
        let text = "\n<?xml version='1.0'?><!--c--><p:a xmlns:p='u' p:k='1&amp;2'>&lt;&#x41;<![CDATA[&]]><b/></p:a>\n";
        let root = read(text.as_bytes()).unwrap();
        let attribute = root.plain_attributes().next().unwrap();
        assert!(root.is("u", "a") && root.children[0].is("", "b"));
        assert_eq!([&root.text, &attribute.namespace, &attribute.value], ["<A&", "u", "1&2"]);
    }

    #[test]
    fn what_is_not_plain_xml_is_refused_by_its_cause() {
        for (text, cause) in [
            (&b"<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>"[..], "DTD"),
            (b"<a>&e;</a>", "entity"),
            (b"<a><b></a>", "well-formed"),
            (b"<a k='1' k='2'/>", "well-formed"),
            (b"<a>", "ends inside"),
            (b"<a/><a/>", "more than one"),
            (b"<a/>x", "outside"),
            (b" ", "no element"),
            (b"<p:a/>", "not declared"),
            (b"<a b&c='1'/>", "no XML name"),
            (b"<a>&#1;</a>", "control"),
            (b"<a>\xe9</a>", "UTF-8"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.cause.contains(cause) && !error.is_over_a_limit, "{cause}: {error:?}");
        }
    }

    #[test]
    fn each_limit_is_exact_and_the_refusal_keeps_the_message_id() {
        type Content = fn(usize) -> String;
        let contents: [(usize, Content); 5] = [
            (32, |n| "<b>".repeat(n - 1) + &"</b>".repeat(n - 1)),
            (8192, |n| "<b/>".repeat(n - 1)),
            (64, |n| format!("<b{}/>", String::from_iter((0..n).map(|n| format!(" k{n}=''"))))),
            (256, |n| format!("<{}/>", "b".repeat(n))),
            (256, |n| format!("<b xmlns='{}'/>", "u".repeat(n))),
        ];
        for (limit, content) in contents {
            let of = |n| read(format!("<a message-id='7'>{}</a>", content(n)).as_bytes());
            assert!(of(limit).is_ok());
            let error = of(limit + 1).unwrap_err();
            assert!(error.is_over_a_limit && error.attributes[0].value == "7", "{error:?}");
        }
    }

    proptest! {
        #[test]
        fn any_text_that_is_written_stays_text(text in "(\\]\\]>|[<>&\"'\r\n\t]|\\PC){0,20}") {
            let element = Element::leaf("a", &text).with_attribute("k", &text);
            prop_assert!(!element.to_string().contains("]]>"));
            prop_assert_eq!(read(element.to_string().as_bytes()).unwrap(), element);
        }

        #[test]
        fn no_input_panics(text in "(<a|</a>|/?>|<!|<\\?|\\[CDATA\\[|--|DOCTYPE| xmlns(:p)?=|p:|[&#;'= é])*") {
            let _ = read(text.as_bytes());
        }
    }
}
