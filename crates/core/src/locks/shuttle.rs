//! Locks with the interface of `parking_lot`, at which `shuttle` decides which thread runs next.

use std::ops::{Deref, DerefMut};

#[derive(Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

/// Empty only during a wait.
pub struct MutexGuard<'a, T>(Option<shuttle::sync::MutexGuard<'a, T>>);

#[derive(Default)]
pub struct Condvar(shuttle::sync::Condvar);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self.0.lock().ok())
    }

    pub fn is_locked(&self) -> bool {
        self.0.try_lock().is_err()
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlock_fair(self) {}
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("no holder of the lock panicked")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("no holder of the lock panicked")
    }
}

impl Condvar {
    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, waits: impl FnMut(&mut T) -> bool) {
        guard.0 = guard.0.take().and_then(|held| self.0.wait_while(held, waits).ok());
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
