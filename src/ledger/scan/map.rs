//! A picture of a scan for the status page: a row of cells, each showing where a task stands.

use allot_proto::v1::{self, ScanState};

use super::Scan;
use super::report::ITEMS_NAMED;
use crate::holds::Holds;
use crate::ids::TaskId;

/// Where a scan's tasks stand.
#[derive(Debug)]
pub struct ScanMap {
    /// The scan's id.
    pub id: String,
    /// The name of the client that it belongs to. Empty if there is none.
    pub owner: String,
    /// Its state.
    pub state: ScanState,
    /// Its counts of tasks and bytes.
    pub progress: v1::Progress,
    /// What keeps it from being planned. Empty if nothing does.
    pub waiting_for: String,
    /// In the order in which they joined.
    pub replicas: Vec<v1::ReplicaReport>,
    /// If it resumes another scan, what it did not take over.
    pub resumption: Option<v1::Resumption>,
    /// The first few that were set aside.
    pub failed_tasks: Vec<v1::FailedTask>,
    /// How many tasks a cell stands for. It shows the first of them.
    pub tasks_per_cell: usize,
    /// In the plan's order.
    pub cells: Vec<Cell>,
}

/// One task, with the position of its replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Nobody has it.
    Free,
    /// It is granted.
    Held(usize),
    /// It is done.
    Committed(usize),
    /// It was done in an earlier scan.
    Inherited,
    /// It has used up its attempts.
    Failed,
}

impl Scan {
    /// With more tasks than cells, each cell shows the first of an equal run of them.
    pub fn map(&self, most_cells: usize, holds: &Holds) -> ScanMap {
        let tasks = self.board.as_ref().map_or(0, |board| board.plan.tasks());
        let tasks_per_cell = tasks.div_ceil(most_cells).max(1);
        let mut cells = vec![Cell::Free; tasks.div_ceil(tasks_per_cell)];
        let mut paint = |task: TaskId, cell| {
            if task.index().is_multiple_of(tasks_per_cell) {
                cells[task.index() / tasks_per_cell] = cell;
            }
        };
        if let Some(board) = &self.board {
            let (commits, inherited) = (|| board.commits.grants(), board.inherited);
            board.grants.values().for_each(|it| paint(it.task, Cell::Held(it.replica.index())));
            commits().take(inherited).for_each(|it| paint(it.task, Cell::Inherited));
            commits()
                .skip(inherited)
                .for_each(|it| paint(it.task, Cell::Committed(it.replica.index())));
            board.set_aside.iter().for_each(|&(task, _)| paint(task, Cell::Failed));
        }
        ScanMap {
            id: self.settings.id.clone(),
            owner: self.owner.clone(),
            state: self.state,
            progress: self.progress(),
            waiting_for: if self.board.is_none() { self.waiting_for(holds) } else { String::new() },
            replicas: (0..self.replicas.len()).map(|index| self.replica_report(index)).collect(),
            resumption: self.resumption.clone(),
            failed_tasks: self.failed_tasks(0).take(ITEMS_NAMED).collect(),
            tasks_per_cell,
            cells,
        }
    }
}
