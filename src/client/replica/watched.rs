//! A value whose changes can be awaited. tokio's `watch` does the same, but is built for many
//! waiters, and each change costs it eight locks.

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    /// For reading, and for changes that nobody waits for.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    pub async fn wait_for<R>(&self, mut look: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            // From here on it hears of every change, although it has not been polled.
            let changed = self.changed.notified();
            if let Some(found) = look(&self.lock()) {
                return found;
            }
            changed.await;
        }
    }
}
