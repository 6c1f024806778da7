//! Every sentence about why a task cannot fit or has to wait.

mod amounts;
mod demands;
mod remedies;
mod ruled_out;
mod table;
mod unfit;
mod wait;
