//! Gives each process its turns and each packet its arrival, in the order of true time.

use std::cell::RefCell;
use std::rc::Rc;

use allot_chaos::history::{Event, NEVER};

use super::clock::advance_to;
use super::network::Network;
use super::process::Process;
use crate::journal;

pub struct Scheduler {
    pub network: Network,
    processes: RefCell<Vec<Rc<Process>>>,
}

impl Scheduler {
    pub fn new(network: Network) -> Self {
        Self { network, processes: RefCell::default() }
    }

    pub fn start(&self, process: Process) -> Rc<Process> {
        let process = Rc::new(process);
        process.start();
        self.processes.borrow_mut().push(process.clone());
        process
    }

    /// Returns once this process has ended.
    pub fn run(&self, main: &Process) {
        while main.is_running() {
            let next = self.processes.borrow().iter().min_by_key(|it| it.next_turn()).cloned();
            let next = next.expect("the main process is among them");
            let (turn, arrival) = (next.next_turn(), self.network.next_arrival());
            assert!(turn.min(arrival) < NEVER, "every process waits for ever");
            advance_to(turn.min(arrival));
            // Packets go first, so that a process finds all that have come.
            if arrival <= turn {
                self.network.deliver_next();
            } else if let Some(how) = journal::as_process(&next.name, || next.take_turn()) {
                journal::note(&next.name, Event::Crashed { how });
            }
            for (host, waker) in self.network.take_woken() {
                waker.wake();
                self.processes
                    .borrow()
                    .iter()
                    .filter(|it| it.host == host)
                    .for_each(|it| it.wake());
            }
        }
    }
}
