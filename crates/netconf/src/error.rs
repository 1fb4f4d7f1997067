//! RFC 6241's `rpc-error`.

use rocetap_control::Error;

use crate::module::OURS;
use crate::xml::Element;

#[derive(Debug)]
pub struct RpcError(Box<Fields>);

#[derive(Debug, Default)]
struct Fields {
    layer: &'static str,
    tag: &'static str,
    app_tag: Option<&'static str>,
    path: Option<String>,
    message: String,
    info: Vec<Element>,
}

impl RpcError {
    fn new(layer: &'static str, tag: &'static str, message: impl ToString) -> Self {
        Self(Box::new(Fields { layer, tag, message: message.to_string(), ..Fields::default() }))
    }

    /// In the envelope.
    pub fn rpc(tag: &'static str, message: impl ToString) -> Self {
        Self::new("rpc", tag, message)
    }

    /// In an operation or its parameters.
    pub fn protocol(tag: &'static str, message: impl ToString) -> Self {
        Self::new("protocol", tag, message)
    }

    /// In the data.
    pub fn application(tag: &'static str, message: impl ToString) -> Self {
        Self::new("application", tag, message)
    }

    /// The data breaks a constraint of the module, which RFC 6020 has a tag for.
    pub fn constraint(app_tag: &'static str, message: impl ToString) -> Self {
        let mut error = Self::application("operation-failed", message);
        error.0.app_tag = Some(app_tag);
        error
    }

    /// The path's prefix is `rt`.
    pub fn at(mut self, path: &str) -> Self {
        self.0.path = Some(path.into());
        self
    }

    pub fn info(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.info.push(Element::leaf(name, value));
        self
    }

    pub fn about(self, element: &str) -> Self {
        self.info("bad-element", element)
    }

    pub fn into_element(self) -> Element {
        let Fields { layer, tag, app_tag, path, message, info } = *self.0;
        let kind = [("error-type", layer), ("error-tag", tag), ("error-severity", "error")];
        Element::new("rpc-error", kind.map(|(name, value)| Element::leaf(name, value)))
            .with_leaf("error-app-tag", app_tag)
            .with(path.map(|path| Element::leaf("error-path", path).with_attribute("xmlns:rt", OURS)))
            .with([Element::leaf("error-message", message).with_attribute("xml:lang", "en")])
            .with((!info.is_empty()).then(|| Element::new("error-info", info)))
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        match error {
            Error::Locked(_) => Self::protocol("in-use", error),
            Error::TooManyEntries(_) => {
                Self::constraint("too-many-elements", error).at("/rt:monitoring/rt:watch")
            }
            Error::NothingMeasured => Self::constraint("must-violation", error).at("/rt:monitoring"),
            _ if error.is_invalid_change() => Self::application("invalid-value", error),
            _ => Self::application("operation-failed", error),
        }
    }
}
