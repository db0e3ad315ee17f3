//! Turns errors into the exceptions of `allot._errors`.

use pyo3::prelude::*;

/// `kind` is spelt as an [`allot_client::ErrorKind`].
pub fn raise(kind: &str, message: impl Into<String>) -> PyErr {
    Python::attach(|py| {
        let errors = py.import("allot._errors");
        let made = errors.and_then(|it| it.call_method1("of_kind", (kind, message.into())));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

pub fn ended(what: &str) -> PyErr {
    raise("Closed", format!("the {what} has ended"))
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<anyhow::Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let kind = allot_data::jobs::kind_of(&error).map(|kind| format!("{kind:?}"));
            raise(kind.as_deref().unwrap_or("Other"), format!("{error:#}"))
        })
    }
}
