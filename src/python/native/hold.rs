//! The Python guards of refs and moves, which keep readers and movers of a storage apart.

use std::sync::Mutex;

use allot_client::{Move, Ref};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::client::Connection;
use crate::errors::{OrRaise, ended};
use crate::process::{Owned, lock};

pub enum Held {
    Ref(Ref),
    Move(Move),
}

impl Held {
    fn hold(&self) -> &allot_client::Hold {
        match self {
            Self::Ref(hold) => hold,
            Self::Move(hold) => hold,
        }
    }
}

/// A ref, which holds storages still, or a move that has begun to change them.
///
/// Use it in a `with` block, whose end calls `release()`, or after an exception `abandon()`. It is
/// also abandoned when it is garbage, and with the client's lease.
#[pyclass(frozen, module = "allot")]
pub struct Hold {
    /// Its number, by which an abandoned move is adopted.
    #[pyo3(get)]
    number: u64,
    /// Higher for every later grant in the cluster, so a storage can refuse a holder that was paused.
    #[pyo3(get)]
    token: u64,
    /// What a move was begun with. None for a ref.
    #[pyo3(get)]
    note: Option<String>,
    held: Owned<Mutex<Option<Held>>>,
    connection: Py<Connection>,
}

impl Hold {
    pub fn new(connection: &Bound<Connection>, held: Held) -> Self {
        Self {
            number: held.hold().number(),
            token: held.hold().token(),
            note: if let Held::Move(it) = &held { Some(it.note().into()) } else { None },
            held: Owned::new(Some(held).into()),
            connection: connection.clone().unbind(),
        }
    }
}

#[pymethods]
impl Hold {
    /// Whether others may hold the storages by now. Look often, and stop the work once it is True.
    #[getter]
    fn is_in_doubt(&self) -> PyResult<bool> {
        Ok(lock(self.held.get()?).as_ref().is_none_or(|held| held.hold().is_in_doubt()))
    }

    /// Ends a ref, or declares a move's data to be in order and ends it.
    ///
    /// It raises unless it held throughout, so trust what was read under a ref only afterwards.
    fn release(&self, py: Python) -> PyResult<()> {
        let held = lock(self.held.get()?).take();
        let held = held.ok_or_else(|| ended("hold"))?;
        let releasing = async {
            match held {
                Held::Ref(hold) => hold.release().await,
                Held::Move(hold) => hold.finish().await,
            }
        };
        self.connection.get().wait(py, releasing)?.or_raise()
    }

    /// Ends a ref. A move then keeps everyone out until it is adopted, or released by an operator.
    fn abandon(&self) {
        self.held.if_own().map(|held| lock(held).take());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> PyResult<()> {
        let is_held = self.held.if_own().is_some_and(|held| lock(held).is_some());
        if is_held && exception.get_item(0)?.is_none() {
            return self.release(py);
        }
        self.abandon();
        Ok(())
    }
}
