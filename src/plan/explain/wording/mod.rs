//! Every sentence about why a task cannot fit or has to wait.

mod amounts;
mod cures;
mod demands;
mod ruled_out;
mod table;
mod unfit;
mod wait;
