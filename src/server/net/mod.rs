//! The way in. `listener` takes connections, `gate` decides on each call before its body is read,
//! and `budget` bounds the memory of the requests and replies that are under way.

mod arrival;
mod budget;
mod gate;
mod listener;
mod strangers;

pub(crate) use budget::{Budget, Charge, SMALL_BYTES, overload};
pub(crate) use gate::Connection;
pub(crate) use listener::{serve_main, serve_plain};
