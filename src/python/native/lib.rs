//! The native module of the Python package. It turns the client crate's futures into calls that wait.
//!
//! The runtime's threads never touch Python. So a lease is renewed whoever holds the GIL, and Python
//! code runs only on Python's own threads. The doc comments of classes and methods are their docstrings.

mod arguments;
mod client;
mod errors;
mod hold;
mod map;
mod process;
mod replica;
mod scan;

/// The parts of `allot` that are written in Rust. Import them from there.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        client::{Connection, ScanWatch},
        hold::Hold,
        map::{Job, Request, fetch_output},
        replica::{Replica, Task},
        scan::{Commits, Scan},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
