//! The simulated machines: their processes, clocks, network, disks and threads.
//!
//! A *process* is a tokio runtime of its own, on a host of its own. The `scheduler` runs one at a time,
//! until that has nothing left to do, and then moves true time on to the next timer or packet. So
//! computing takes no time, waiting costs nothing, and the order of all events follows from the seed.
//!
//! The network, the disk and the threads come in through the server's traits. Time and chance come in
//! one level lower, in `system_calls`, where they also catch what libraries ask for. Nothing here knows
//! which faults are made, or when.

pub mod clock;
pub mod disk;
pub mod network;
pub mod process;
pub mod scheduler;
mod socket;
pub mod system_calls;
pub mod threads;

pub use socket::Interface;
