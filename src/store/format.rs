//! Opening the database, and bringing an older format up to date.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{StoreError, values};

/// The first `n` migrations make format `n`. A migration that has been released never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
/// "snug", in the header of the file.
const APPLICATION_ID: i32 = 0x736e_7567;
/// The key of the store's id in `facts`.
pub(super) const ID: &str = "id";
/// How long to wait for a lock that a backup tool holds.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 64;

pub(super) fn open_writer(file: &Path) -> Result<Connection, StoreError> {
    let unusable = |problem: String| StoreError::Unusable { file: file.to_owned(), problem };
    let foreign = |what: &str| {
        unusable(format!("it is {what}; restore it from a backup, or choose another --state-dir"))
    };
    let mut connection = open(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let header = connection.query_row(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) \
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i32, u32, u32)>::try_from(row),
    );
    let format = match header {
        Ok((APPLICATION_ID, format, _)) => format as usize,
        Ok((_, _, 0)) => 0,
        Ok(_) => return Err(foreign("another program's database")),
        Err(error) => match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                return Err(foreign("damaged, or not a database"));
            }
            _ => return Err(error.into()),
        },
    };
    if format > MIGRATIONS.len() {
        return Err(unusable(format!(
            "it is of format {format}, and this snugfit reads up to {}; upgrade snugfit",
            MIGRATIONS.len()
        )));
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; \
         PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -8192;",
    )?;
    if format < MIGRATIONS.len() {
        migrate(&mut connection, format)?;
    }
    Ok(connection)
}

pub(super) fn open_reader(file: &Path) -> Result<Connection, StoreError> {
    open(file, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn open(file: &Path, access: OpenFlags) -> Result<Connection, StoreError> {
    let connection = Connection::open_with_flags(file, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

/// Uses one transaction, so that a crash leaves the old format whole.
fn migrate(connection: &mut Connection, from: usize) -> Result<(), StoreError> {
    let transaction = connection.transaction()?;
    MIGRATIONS[from..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    if from == 0 {
        let id: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
        values::set(&transaction, ID, &id)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}
