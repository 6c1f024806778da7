use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use rusqlite::Connection;
use tempfile::TempDir;

use super::{handle::DATABASE, *};
use crate::{
    catalog::{Catalog, Provider},
    control,
    control::{ControlSettings, State},
    model::{Buying, Fact, TaskId},
    plan::Policy,
    task::Request,
    tes,
    units::{Bytes, Millicores},
};

const NOW: Duration = Duration::from_secs(1_800_000_000);

fn task(name: &str) -> PackedTask {
    let document = tes::Document { name: Some(name.to_owned()), ..tes::Document::default() };
    let request = Request::new(Millicores::cpus(2), Bytes::gib(4), Bytes::gib(10));
    let (kind, warnings) = (name.into(), Vec::new());
    NewTask { document, warnings, kind, workflow: None, request, declares_disk: true }.into()
}

fn recover(store: &Store) -> State {
    let (catalog, ledger) = (Catalog::built_in(Provider::Aws), store.rounds().ledger().unwrap());
    State::recover(&catalog, &Policy::default(), ControlSettings::default(), ledger, NOW).unwrap()
}

fn refusal(folder: &TempDir) -> String {
    Store::open(folder.path()).map(drop).unwrap_err().to_string()
}

#[test]
fn a_task_that_the_step_never_heard_of_is_submitted_again() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let [heard, unheard] =
        store.submissions().add(&[task("a"), task("b")], NOW).unwrap().try_into().unwrap();
    let mut state = recover(&store);
    control::step(&mut state, vec![Fact::Submitted(heard)], NOW);
    store.rounds().record(&Round { progress: state.take_progress(), ..Round::default() }).unwrap();
    drop(store);

    let store = Store::open(folder.path()).unwrap();
    assert_eq!(recover(&store).totals().waiting, 1);
    assert_eq!(
        store.submissions().after(store.rounds().ledger().unwrap().last_task()).unwrap(),
        [unheard]
    );
}

#[test]
fn ids_and_choices_last_and_ids_belong_to_one_store() {
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = Store::open(folder.path()).unwrap();
    let (id, preferences) = (store.tes_id(TaskId(7)), [("limits.nodes".into(), 3.into())].into());
    store.settings().set_buying(Buying::Paused).unwrap();
    store.settings().set_preferences(&preferences).unwrap();
    drop(store);

    let store = Store::open(folder.path()).unwrap();
    assert_eq!([store.task_id(&id), store.task_id("t7")], [Some(TaskId(7)); 2]);
    assert_eq!(store.settings().buying().unwrap(), Buying::Paused);
    assert_eq!(store.settings().preferences().unwrap(), preferences);
    assert_eq!(Store::open(other.path()).unwrap().task_id(&id), None);
}

#[test]
fn one_process_owns_a_folder_and_its_database_is_private() {
    let folder = TempDir::new().unwrap();
    let _store = Store::open(folder.path()).unwrap();
    assert!(refusal(&folder).contains("another snugfit is using"));
    for file in [DATABASE, "snugfit.db-wal"] {
        assert_eq!(fs::metadata(folder.path().join(file)).unwrap().permissions().mode() & 0o77, 0);
    }
}

#[test]
fn a_database_that_cannot_be_used_is_named_and_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join(DATABASE);
    let change = |sql| Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    let is_refused = |words: &str| {
        let before = fs::read(&file).unwrap();
        let refusal = refusal(&folder);
        assert!(refusal.contains(words) && refusal.contains(DATABASE), "{refusal}");
        assert_eq!(fs::read(&file).unwrap(), before);
    };
    drop(Store::open(folder.path()).unwrap());
    change("PRAGMA user_version = 99");
    is_refused("format 99");
    change("PRAGMA application_id = 7");
    is_refused("another program's");
    fs::write(&file, "name,cpus\n".repeat(100)).unwrap();
    is_refused("damaged");
}

#[test]
fn a_write_that_finds_no_room_stores_nothing_and_harms_nothing() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let limit = |pages: u32| store.database().set_pragma("max_page_count", pages);
    store.submissions().add(&[task("kept")], NOW).unwrap();
    limit(1).unwrap();
    let large = [task("lost"), task(&"x".repeat(100_000))];
    assert!(matches!(store.submissions().add(&large, NOW), Err(StoreError::Full)));
    assert_eq!(store.submissions().after(TaskId(0)).unwrap().len(), 1);
    limit(10_000).unwrap();
    assert_eq!(store.submissions().add(&large, NOW).unwrap()[0].task, TaskId(2));
}
