//! Running it in production.

mod admin;
mod check;
mod drain;
mod escaping;
mod instances;
mod limits;
mod logs;
mod tls;
