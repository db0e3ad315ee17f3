//! A replica as the initiator sees it: where it is, and whether it answers.

use allot_client::Client;
use allot_transport as transport;
use anyhow::Result;
use parking_lot::Mutex;
use tonic::{Code, Status};

use crate::errors::NO_MEMORY;
use crate::flight::{Link, Transport};
use crate::roster::Roster;

pub struct Peer {
    name: String,
    link: Mutex<Link>,
    /// Why it is taken for absent: a whole clause, with its name.
    absence: Mutex<Option<String>>,
}

impl Peer {
    pub fn new(name: &str, address: &str, transport: &Transport) -> Result<Self> {
        let link = Link::new(name, address, transport)?.into();
        Ok(Self { name: name.into(), link, absence: Mutex::default() })
    }

    pub fn link(&self) -> Link {
        self.link.lock().clone()
    }

    pub fn absence(&self) -> Option<String> {
        self.absence.lock().clone()
    }

    pub fn note_answer(&self) {
        *self.absence.lock() = None;
    }

    /// Returns whether it was taken for present until now.
    pub fn note_failure(&self, status: &Status) -> bool {
        self.absence.lock().replace(self.describe(status)).is_none()
    }

    pub fn describe(&self, status: &Status) -> String {
        let (name, address) = (&self.name, self.link().address);
        match std::error::Error::source(status) {
            Some(_) => format!(
                "replica {name:?} does not answer at {address} ({})",
                transport::describe(status)
            ),
            None if status.code() == Code::OutOfRange => {
                format!(
                    "replica {name:?} cannot take part: {NO_MEMORY}, for the small side of a join"
                )
            }
            None => format!("replica {name:?} cannot take part: {}", status.message()),
        }
    }

    /// A replica that restarts may take another port.
    pub async fn look_up(&self, client: &Client, transport: &Transport) {
        if let Ok(Some(card)) = Roster(client).get(&self.name).await
            && card.address != self.link().address
            && let Ok(link) = Link::new(&self.name, &card.address, transport)
        {
            *self.link.lock() = link;
        }
    }
}
