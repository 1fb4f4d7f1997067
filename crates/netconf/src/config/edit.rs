//! The operations of `edit-config`, on a copy of the tree: RFC 6241, section 7.2.

use super::schema::{LIST_KEY, Node, Shape};
use crate::error::RpcError;
use crate::module::{BASE, OURS};
use crate::xml::Element;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Merge,
    Replace,
    Create,
    Delete,
    Remove,
    /// Only as the default: the node merely leads to those that have an operation.
    None,
}

impl Operation {
    /// An attribute with no namespace counts too: that is how people write it.
    fn of(edit: &Element, path: &str) -> Result<Option<Self>, RpcError> {
        let mut operation = None;
        for attribute in edit.plain_attributes() {
            let name = attribute.local_name();
            let refused = |tag, message: &str| {
                Err(RpcError::application(tag, message)
                    .at(path)
                    .info("bad-attribute", name)
                    .about(&edit.name))
            };
            if name != "operation" || !["", BASE].contains(&&*attribute.namespace) {
                return refused("unknown-attribute", &format!("the only attribute is operation, of {BASE}"));
            }
            operation = Some(match &*attribute.value {
                "merge" => Self::Merge,
                "replace" => Self::Replace,
                "create" => Self::Create,
                "delete" => Self::Delete,
                "remove" => Self::Remove,
                _ => {
                    return refused(
                        "bad-attribute",
                        "the operation is merge, replace, create, delete or remove",
                    );
                }
            });
        }
        Ok(operation)
    }
}

/// XPath 1.0 cannot quote a text that has both kinds of quote, so that leaves the list's own path.
pub fn entry_path(list: &str, key: &str) -> String {
    let quote = ['\'', '"'].into_iter().find(|&quote| !key.contains(quote));
    quote.map_or(list.into(), |quote| format!("{list}[rt:{LIST_KEY}={quote}{key}{quote}]"))
}

/// Applies the children of `edits` to those of `target`, which is at `path`.
pub fn apply(
    target: &mut Element,
    schema: &[Node],
    edits: &Element,
    inherited: Operation,
    path: &str,
) -> Result<(), RpcError> {
    let place = if path.is_empty() { "/" } else { path };
    if !edits.value().is_empty() {
        let message = format!("{} holds elements, not text", edits.name);
        return Err(RpcError::application("bad-element", message).at(place).about(&edits.name));
    }
    let key = edits.child(LIST_KEY).filter(|_| target.children.first().is_some_and(|it| it.is_key));
    for edit in &edits.children {
        if edit.namespace != OURS {
            let error = RpcError::application(
                "unknown-namespace",
                format!("give {} the namespace {OURS}", edit.name),
            );
            return Err(error.at(place).about(&edit.name).info("bad-namespace", &edit.namespace));
        }
        if key.is_some_and(|key| std::ptr::eq(key, edit)) {
            if Operation::of(edit, path)?
                .is_some_and(|own| matches!(own, Operation::Delete | Operation::Remove))
            {
                let error =
                    RpcError::application("bad-attribute", "a key cannot go: put the operation on its entry");
                return Err(error.at(path).info("bad-attribute", "operation").about(LIST_KEY));
            }
            continue;
        }
        let node = schema.iter().find(|node| node.name == edit.name).ok_or_else(|| {
            let known = Vec::from_iter(schema.iter().map(|node| &*node.name)).join(", ");
            let message = format!("{} cannot be set here; give one of {known}", edit.name);
            RpcError::application("unknown-element", message).at(place).about(&edit.name)
        })?;
        apply_one(&mut target.children, node, edit, inherited, &format!("{path}/rt:{}", node.name))?;
    }
    Ok(())
}

fn apply_one(
    siblings: &mut Vec<Element>,
    node: &Node,
    edit: &Element,
    inherited: Operation,
    path: &str,
) -> Result<(), RpcError> {
    let key = matches!(node.shape, Shape::List(_)).then(|| key_of(edit, path)).transpose()?;
    let path = &key.as_ref().map_or(path.into(), |key| entry_path(path, &key.text));
    let operation = Operation::of(edit, path)?.unwrap_or(inherited);
    let is_it = |it: &Element| {
        it.name == node.name && key.as_ref().is_none_or(|key| it.children.first() == Some(key))
    };
    let found = siblings.iter().position(is_it);
    let what = key.as_ref().map_or(node.name.clone(), |key| format!("{} {:?}", node.name, key.text));
    let missing = || Err(RpcError::application("data-missing", format!("there is no {what}")).at(path));
    let empty = || Element::new(node.name.clone(), key.clone());
    let at = match (operation, found) {
        (Operation::Create, Some(_)) => {
            return Err(
                RpcError::application("data-exists", format!("{what} exists; merge or replace it")).at(path)
            );
        }
        (Operation::Delete, None) => return missing(),
        (Operation::Delete | Operation::Remove, _) => {
            siblings.retain(|it| !is_it(it));
            return Ok(());
        }
        (Operation::None, None) if !matches!(node.shape, Shape::Container(_)) => return missing(),
        (Operation::Replace, Some(at)) => {
            siblings[at] = empty();
            at
        }
        (_, Some(at)) => at,
        (_, None) => {
            siblings.push(empty());
            siblings.len() - 1
        }
    };
    match (&node.shape, edit.children.first()) {
        (Shape::Container(schema) | Shape::List(schema), _) => {
            apply(&mut siblings[at], schema, edit, operation, path)
        }
        (Shape::Leaf(_), Some(child)) => {
            let error =
                RpcError::application("unknown-element", format!("{what} holds a value, not elements"));
            Err(error.at(path).about(&child.name))
        }
        (Shape::Leaf(_), None) if operation == Operation::None => Ok(()),
        (Shape::Leaf(of), None) => {
            let invalid = |why| RpcError::application("invalid-value", format!("{what}: {why}")).at(path);
            siblings[at].text = of.canonical(edit.value()).map_err(invalid)?;
            Ok(())
        }
    }
}

fn key_of(entry: &Element, path: &str) -> Result<Element, RpcError> {
    entry.child(LIST_KEY).map(|key| Element::key(LIST_KEY, key.value())).ok_or_else(|| {
        let message = format!("each {} needs a {LIST_KEY}, of your choice", entry.name);
        RpcError::application("missing-element", message).at(path).about(LIST_KEY)
    })
}
