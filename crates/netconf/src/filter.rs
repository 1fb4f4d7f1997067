//! Subtree filters: RFC 6241, section 6.

use crate::error::RpcError;
use crate::module::{BASE, NOTIFICATION};
use crate::xml::Element;

/// `None` selects everything.
pub struct Filter(Option<Vec<Element>>);

impl Filter {
    pub fn of(parameter: Option<&Element>) -> Result<Self, RpcError> {
        let Some(filter) = parameter else { return Ok(Self(None)) };
        if filter.plain_attributes().any(|it| it.local_name() == "type" && it.value != "subtree") {
            let error = RpcError::protocol("bad-attribute", "the only type of filter is subtree");
            return Err(error.info("bad-attribute", "type").about("filter"));
        }
        Ok(Self(Some(filter.children.clone())))
    }

    /// Whether that top-level node is worth building.
    pub fn may_select(&self, namespace: &str, name: &str) -> bool {
        self.0.as_ref().is_none_or(|tests| tests.iter().any(|test| names(test, namespace, name)))
    }

    /// What it selects of a top-level node.
    pub fn select(&self, node: Element) -> Option<Element> {
        match &self.0 {
            Some(tests) => select(&node, &node.namespace, tests.iter()),
            None => Some(node),
        }
    }
}

/// A test with no namespace matches any. So does one that has merely inherited the protocol's, where no data is.
fn names(test: &Element, namespace: &str, name: &str) -> bool {
    test.name == name
        && ["", BASE, NOTIFICATION, namespace].contains(&&*test.namespace)
        && test.plain_attributes().next().is_none()
}

fn is_content_match(test: &Element) -> bool {
    test.children.is_empty() && !test.value().is_empty()
}

/// The union of what the tests select, in the order of the data.
fn select<'a>(node: &Element, namespace: &str, tests: impl Iterator<Item = &'a Element>) -> Option<Element> {
    let mut below = Vec::new();
    for test in tests.filter(|test| names(test, namespace, &node.name)) {
        let is_met = |content: &Element| {
            node.children
                .iter()
                .any(|child| names(content, namespace, &child.name) && child.value() == content.value())
        };
        if is_content_match(test) && test.value() != node.value()
            || !test.children.iter().filter(|it| is_content_match(it)).all(is_met)
        {
            continue;
        }
        if test.children.iter().all(is_content_match) {
            return Some(node.clone());
        }
        below.extend(&test.children);
    }
    let selected =
        Vec::from_iter(node.children.iter().map(|child| select(child, namespace, below.iter().copied())));
    selected.iter().any(Option::is_some).then(|| {
        let or_key = |(selected, child): (Option<_>, &Element)| {
            selected.or_else(|| child.is_key.then(|| child.clone()))
        };
        let children = selected.into_iter().zip(&node.children).filter_map(or_key);
        Element { namespace: node.namespace.clone(), ..Element::new(node.name.clone(), children) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::read;

    const ROOT: &str =
        "<user><name>root</name><type>superuser</type><info><dept>1</dept><id>1</id></info></user>";
    const FRED: &str =
        "<user><name>fred</name><type>admin</type><info><dept>2</dept><id>2</id></info></user>";

    fn selected(filter: &str) -> Option<String> {
        let mut data = read(format!("<users>{ROOT}{FRED}</users>").as_bytes()).unwrap().within("u");
        data.children.iter_mut().for_each(|user| user.children[0].is_key = true);
        let filter =
            Filter::of(Some(&read(format!("<filter>{filter}</filter>").as_bytes()).unwrap())).unwrap();
        filter.select(data).map(|users| users.children.iter().map(Element::to_string).collect())
    }

    /// Those of section 6.4, with keys kept.
    #[test]
    fn the_rfcs_examples_hold() {
        let both = format!("{ROOT}{FRED}");
        for (filter, expected) in [
            ("", Some(&*both)),
            ("<user/>", Some(&both)),
            ("<user><name/></user>", Some("<user><name>root</name></user><user><name>fred</name></user>")),
            ("<user><name> fred\n</name></user>", Some(FRED)),
            (
                "<user><name>fred</name><type/></user>",
                Some("<user><name>fred</name><type>admin</type></user>"),
            ),
            ("<user><name>fred</name><type>superuser</type></user>", None),
            ("<user><name>fred</name><none/></user>", Some("<user><name>fred</name></user>")),
            (
                "<user><name>fred</name><info><id/></info></user><user><name>root</name></user>",
                Some(&format!("{ROOT}<user><name>fred</name><info><id>2</id></info></user>")),
            ),
            ("<user><name>fred</name><info/></user><user><name>fred</name><type/></user>", Some(FRED)),
            (
                "<user><info><id>2</id></info></user>",
                Some("<user><name>fred</name><info><dept>2</dept><id>2</id></info></user>"),
            ),
            ("<user name='fred'/>", None),
            ("<user xmlns='other'/>", None),
        ] {
            assert_eq!(
                selected(&format!("<users xmlns='u'>{filter}</users>")).as_deref(),
                expected,
                "{filter}"
            );
        }
        assert_eq!([selected(""), selected("<users/>")], [None, Some(both)]);
    }
}
