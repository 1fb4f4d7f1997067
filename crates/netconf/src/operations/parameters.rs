//! The children of an operation.

use std::fmt::Display;
use std::str::FromStr;

use crate::error::RpcError;
use crate::module::BASE;
use crate::xml::Element;

/// In the order of `names`. Clients give them the operation's namespace, the protocol's, or none.
pub fn parameters<'a, const N: usize>(
    operation: &'a Element,
    names: [&'static str; N],
) -> Result<[Parameter<'a>; N], RpcError> {
    let mut all = names.map(|name| Parameter { name, given: None });
    for child in &operation.children {
        let is_ours = ["", BASE, &operation.namespace].contains(&&*child.namespace);
        let Some(parameter) =
            all.iter_mut().find(|it| is_ours && it.name == child.name && it.given.is_none())
        else {
            let known =
                if N == 0 { "no parameter".into() } else { format!("one each of {}", names.join(", ")) };
            let error = RpcError::protocol("unknown-element", format!("{} takes {known}", operation.name));
            return Err(error.about(&child.name));
        };
        parameter.given = Some(child);
    }
    Ok(all)
}

#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    name: &'static str,
    pub given: Option<&'a Element>,
}

impl<'a> Parameter<'a> {
    pub fn missing(self) -> RpcError {
        RpcError::protocol("missing-element", format!("the parameter {} is missing", self.name))
            .about(self.name)
    }

    pub fn invalid(self, why: impl Display) -> RpcError {
        RpcError::protocol("invalid-value", format!("{}: {why}", self.name))
    }

    pub fn required(self) -> Result<&'a Element, RpcError> {
        self.given.ok_or_else(|| self.missing())
    }

    pub fn parsed<T: FromStr<Err: Display>>(self) -> Result<Option<T>, RpcError> {
        self.given.map(|given| given.value().parse().map_err(|why| self.invalid(why))).transpose()
    }

    /// The first choice is the default.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, RpcError> {
        let found = choices.iter().find(|(name, _)| self.given.is_none_or(|given| given.value() == *name));
        let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
        found.map(|(_, choice)| *choice).ok_or_else(|| self.invalid(format!("give one of {}", names())))
    }

    /// As a source or a target.
    pub fn running(self) -> Result<(), RpcError> {
        match &self.required()?.children[..] {
            [datastore] if datastore.name == "running" => Ok(()),
            _ => Err(self.invalid("the only datastore is running")),
        }
    }

    /// The `config` of a source that is given in place.
    pub fn inline(self) -> Option<&'a Element> {
        self.given.filter(|source| source.children.len() == 1)?.child("config")
    }
}
