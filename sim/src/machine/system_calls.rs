//! The seam for time and chance: this program's own `clock_gettime`, `getrandom` and `epoll_wait`.
//!
//! The linker prefers these to the C library's. So every `Instant`, `HashMap`, uuid, jitter and
//! `select!`, in Allot or in a library, draws on the simulation. Only a raw system call would get past.
//! A runtime that would sleep in `epoll_wait` tells the scheduler for how long, and returns at once.
//! Threads other than the simulation's get the kernel's answers.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use mimalloc::MiMalloc;
use tokio::runtime::Runtime;

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// A runtime that yields this often without once waiting would never let time move on.
const MOST_YIELDS: u32 = 1_000_000;

/// What the clocks of the running process show, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub monotonic: u64,
    /// The wall clock is this far ahead of the monotonic one.
    pub wall_lead: u64,
}

thread_local! {
    /// The state of the random bytes. None in a thread that is not simulated.
    static CHANCE: Cell<Option<u64>> = const { Cell::new(None) };
    static READING: Cell<Reading> = const { Cell::new(Reading { monotonic: 0, wall_lead: 0 }) };
    /// The timeout with which the running runtime has gone to sleep.
    static ASLEEP: Cell<Option<c_int>> = const { Cell::new(None) };
    /// How far the clocks are turned back, in nanoseconds.
    static BEHIND: Cell<u64> = const { Cell::new(0) };
    static YIELDS: Cell<u32> = const { Cell::new(0) };
    static ON_SLEEP: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

/// Simulates this thread from now on. It must not have drawn on chance yet, as by making a `HashMap`.
pub fn take_over(seed: u64) {
    CHANCE.set(Some(seed));
    // It would seed itself from the clock, which each line of a log moves.
    fastrand::seed(seed);
}

/// For a job that runs in one piece at its end, and would have read the clock at its start.
pub fn turn_clocks_back(by: Duration) {
    BEHIND.set(by.as_nanos() as u64);
}

/// Each look at a clock moves it on by a nanosecond, so that no two looks agree.
pub fn with_clocks<T>(reading: &mut Reading, work: impl FnOnce() -> T) -> T {
    READING.set(*reading);
    let result = work();
    *reading = READING.get();
    result
}

/// Returns the time to the runtime's next timer, if it has one.
pub fn run_until_idle(runtime: &Runtime, mut main: impl FnMut(&mut Context)) -> Option<Duration> {
    YIELDS.set(0);
    let timeout_ms = runtime.block_on(std::future::poll_fn(|context| {
        if let Some(timeout_ms) = ASLEEP.take() {
            return Poll::Ready(timeout_ms);
        }
        assert!(YIELDS.get() < MOST_YIELDS, "a task spins");
        ON_SLEEP.set(Some(context.waker().clone()));
        main(context);
        Poll::Pending
    }));
    timeout_ms.try_into().ok().map(Duration::from_millis)
}

/// mimalloc, whose looks at the clock do not move it. How often it looks depends on the compiler's flags.
pub struct Allocator;

// SAFETY: Each call is passed on unchanged, and `READING` allocates nothing.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unnoticed(|| unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unnoticed(|| unsafe { MiMalloc.dealloc(block, layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unnoticed(|| unsafe { MiMalloc.realloc(block, layout, bytes) })
    }
}

fn unnoticed<T>(work: impl FnOnce() -> T) -> T {
    let reading = READING.get();
    let result = work();
    READING.set(reading);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    if CHANCE.get().is_none() {
        // SAFETY: The arguments are the caller's, for the call that it meant.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    }
    READING.set(Reading { monotonic: READING.get().monotonic + 1, ..READING.get() });
    let Reading { monotonic, wall_lead } = READING.get();
    let nanos =
        monotonic - BEHIND.get() + if clock == libc::CLOCK_REALTIME { wall_lead } else { 0 };
    let (tv_sec, tv_nsec) = ((nanos / NANOS_PER_SECOND) as _, (nanos % NANOS_PER_SECOND) as _);
    // SAFETY: The caller has room for a `timespec` there.
    unsafe { time.write(libc::timespec { tv_sec, tv_nsec }) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    let Some(state) = CHANCE.get() else {
        // SAFETY: The arguments are the caller's, for the call that it meant.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) } as isize;
    };
    let mut dice = Rng::with_seed(state);
    for offset in 0..length {
        // SAFETY: The caller has room for `length` bytes there.
        unsafe { buffer.cast::<u8>().add(offset).write(dice.u8(..)) };
    }
    CHANCE.set(Some(dice.get_seed()));
    length as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(
    epoll: c_int,
    events: *mut libc::epoll_event,
    most_events: c_int,
    timeout_ms: c_int,
) -> c_int {
    if CHANCE.get().is_none() {
        // SAFETY: The arguments are the caller's. With no mask of signals it is the same call.
        return unsafe {
            libc::epoll_pwait(epoll, events, most_events, timeout_ms, std::ptr::null())
        };
    }
    match timeout_ms {
        0 => YIELDS.set(YIELDS.get() + 1),
        _ => ASLEEP.set(Some(timeout_ms)),
    }
    if timeout_ms != 0 || YIELDS.get() >= MOST_YIELDS {
        ON_SLEEP.take().into_iter().for_each(Waker::wake);
    }
    0
}

#[test]
fn allocating_takes_no_time() {
    let mut reading = Reading { monotonic: NANOS_PER_SECOND, wall_lead: 0 };
    let churn = || (0..64).for_each(|mib| drop(std::hint::black_box(vec![1_u8; mib << 20])));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            take_over(1);
            with_clocks(&mut reading, churn);
        });
    });
    assert_eq!(reading.monotonic, NANOS_PER_SECOND);
}
