//! A file in memory, on a disk that keeps what it likes of all that has not been synced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::TestRng;
use sedge_libos::encrypted_format::{Contents, Error, Instance, Key, NODE, Node, Storage};
use sedge_pal::Result;
use sedge_pal::errno::{EIO, ENOENT, ENOSPC};

const KEY: Key = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
const SECTOR: usize = 512;

thread_local! {
    /// No two disks give the same bytes.
    static RANDOM: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Default)]
struct State {
    /// The others are holes.
    nodes: BTreeMap<u64, Rc<Node>>,
    count: u64,
}

impl State {
    fn node(&self, number: u64) -> &Node {
        self.nodes.get(&number).map_or(&[0; NODE], |node| node)
    }
}

#[derive(Clone, Default)]
pub struct Disk {
    now: RefCell<State>,
    /// Each earlier state from the last sync on.
    unsynced: RefCell<Vec<State>>,
    /// For a large file, whose states would take too long to keep.
    pub has_no_history: bool,
    pub name: Cell<&'static str>,
    unsynced_names: RefCell<Vec<&'static str>>,
    pub recovery: RefCell<Option<Vec<u8>>>,
    /// How many more changes and syncs happen before the writer is as good as killed.
    pub changes_left: Cell<Option<u32>>,
    /// In nodes that are not holes.
    pub capacity: Option<usize>,
    pub limit: Option<u64>,
    pub instance: Cell<u8>,
    pub round: Cell<u64>,
    pub syncs: Cell<u32>,
}

fn pick<'a, T>(items: &'a [T], rng: &mut TestRng) -> &'a T {
    &items[rng.random_range(0..items.len())]
}

impl Disk {
    pub fn holding(bytes: &[u8]) -> Self {
        let nodes: BTreeMap<_, _> =
            (0..).zip(bytes.as_chunks().0.iter().map(|&it| Rc::new(it))).collect();
        Self { now: State { count: nodes.len() as u64, nodes }.into(), ..Self::default() }
    }

    pub fn with_content(content: &[u8]) -> Self {
        let this = Self { name: "a".into(), ..Self::default() };
        let mut contents = Contents::create(&this, &KEY, b"a").unwrap();
        contents.write(0, content).and_then(|()| contents.checkpoint()).unwrap();
        this
    }

    pub fn bytes(&self) -> Vec<u8> {
        let now = self.now.borrow();
        (0..now.count).map(|number| &now.node(number)[..]).collect::<Vec<_>>().concat()
    }

    /// How many nodes are not holes.
    pub fn used(&self) -> usize {
        self.now.borrow().nodes.len()
    }

    pub fn try_open(&self) -> std::result::Result<Contents<'_>, Error> {
        Contents::open(self, &KEY, self.name.get().as_bytes())
    }

    pub fn open(&self) -> Contents<'_> {
        self.try_open().unwrap()
    }

    pub fn content(&self) -> std::result::Result<Vec<u8>, Error> {
        let mut contents = self.try_open()?;
        let mut bytes = vec![0; contents.size() as usize];
        assert_eq!(contents.read(0, &mut bytes)?, bytes.len());
        Ok(bytes)
    }

    pub fn rename(&self, name: &'static str) -> Result<()> {
        self.step().map(|()| self.unsynced_names.borrow_mut().push(self.name.replace(name)))
    }

    /// What the next boot may find. Most of it is as of one moment, and some sectors are not.
    pub fn after_power_cut(&self, rng: &mut TestRng) -> Self {
        let mut states = self.unsynced.borrow().clone();
        states.push(self.now.borrow().clone());
        let usual = if rng.random() { &states[states.len() - 1] } else { pick(&states, rng) };
        let disorder = *pick(&[0.02, 0.2, 1.0], rng);
        let choose =
            |rng: &mut TestRng| if rng.random_bool(disorder) { pick(&states, rng) } else { usual };
        let mut found = State { count: choose(rng).count, ..State::default() };
        for &number in
            states.iter().flat_map(|state| state.nodes.range(..found.count)).map(|it| it.0)
        {
            found.nodes.entry(number).or_insert_with(|| {
                let mut node = *choose(rng).node(number);
                if rng.random() {
                    let start = rng.random_range(0..NODE / SECTOR) * SECTOR;
                    let torn = start..if rng.random() { start + SECTOR } else { NODE };
                    node[torn.clone()].copy_from_slice(&choose(rng).node(number)[torn]);
                }
                node.into()
            });
        }
        let names = [&self.unsynced_names.borrow()[..], &[self.name.get()]].concat();
        let this = Self { now: found.into(), name: (*pick(&names, rng)).into(), ..self.clone() };
        this.instance.set(self.instance.get() + 1);
        this.unsynced.take();
        this.unsynced_names.take();
        this
    }

    fn step(&self) -> Result<()> {
        if let Some(left) = self.changes_left.get() {
            self.changes_left.set(Some(left.checked_sub(1).ok_or(EIO)?));
        }
        Ok(())
    }

    fn change(&self, work: impl FnOnce(&mut State)) -> Result<()> {
        self.step()?;
        if !self.has_no_history {
            self.unsynced.borrow_mut().push(self.now.borrow().clone());
        }
        work(&mut self.now.borrow_mut());
        Ok(())
    }
}

impl Storage for Disk {
    fn read(&self, number: u64, node: &mut Node) -> Result<bool> {
        *node = *self.now.borrow().node(number);
        Ok(number < self.now.borrow().count)
    }

    fn write(&self, number: u64, node: &Node) -> Result<()> {
        let is_full = |now: &State| {
            Some(now.nodes.len()) == self.capacity && !now.nodes.contains_key(&number)
        };
        if is_full(&self.now.borrow()) {
            return Err(ENOSPC);
        }
        self.change(|now| {
            now.nodes.insert(number, Rc::new(*node));
            now.count = now.count.max(number + 1);
        })
    }

    fn count(&self) -> Result<u64> {
        Ok(self.now.borrow().count)
    }

    fn keep(&self, count: u64) -> Result<()> {
        self.change(|now| {
            now.nodes.split_off(&count);
            now.count = count;
        })
    }

    fn sync(&self) -> Result<()> {
        self.syncs.set(self.syncs.get() + 1);
        self.step().map(|()| drop(self.unsynced.take()))
    }

    fn sync_name(&self) -> Result<()> {
        self.step().map(|()| drop(self.unsynced_names.take()))
    }

    fn random(&self, bytes: &mut [u8]) -> Result<()> {
        for word in bytes.chunks_mut(8) {
            word.copy_from_slice(&RANDOM.replace(RANDOM.get() + 1).to_le_bytes());
        }
        Ok(())
    }

    fn read_recovery(&self) -> Result<Vec<u8>> {
        self.recovery.borrow().clone().ok_or(ENOENT)
    }

    fn remove_recovery(&self) {
        let _ = self.step().map(|()| self.recovery.take());
    }

    fn instance(&self) -> Instance {
        [self.instance.get(); _]
    }

    fn round(&self) -> Result<u64> {
        Ok(self.round.get())
    }

    fn limit(&self) -> Result<u64> {
        Ok(self.limit.unwrap_or(u64::MAX))
    }
}
