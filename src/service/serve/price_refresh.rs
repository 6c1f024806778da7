//! Keeping a running server's prices current.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use super::{Service, Shared};
use crate::{
    catalog::PriceList,
    config::{PriceCache, RawSettings},
    service::fetch_prices,
};

/// The pause after a first failure. It doubles with each, up to `fleet.price_refresh`.
const FIRST_RETRY: Duration = Duration::from_mins(1);

struct Refresher {
    /// A fetch can take minutes, and must not keep a stopped service open.
    shared: Weak<Shared>,
    raw_settings: RawSettings,
    /// The adapters and the engine keep the catalog of the server's start, so only its types can be
    /// bought until the next start.
    known_types: BTreeSet<String>,
    interval: Duration,
}

impl Service {
    /// Fetches prices in the background, now and at each `fleet.price_refresh`. A dry run calls no
    /// cloud, and a user's own catalog has its own prices.
    pub(crate) fn keep_prices_fresh(&self) -> io::Result<()> {
        let settings = self.settings();
        let pays_list_prices = settings.account.is_some()
            && settings.catalog.provider().is_some()
            && !self.is_dry_run();
        let Some(interval) = settings.price_refresh.filter(|_| pays_list_prices) else {
            return Ok(());
        };
        let refresher = Refresher {
            shared: Arc::downgrade(&self.shared),
            raw_settings: self.shared.options.raw_settings.clone(),
            known_types: settings.catalog.node_types().iter().map(|it| it.name.clone()).collect(),
            interval,
        };
        thread::Builder::new().name("prices".to_owned()).spawn(move || refresher.run()).map(drop)
    }
}

impl Refresher {
    fn run(&self) {
        let mut retry = FIRST_RETRY;
        loop {
            let fetched = self.fetch();
            let Some(service) = self.shared.upgrade().map(Service::without_thread) else { return };
            let outcome = fetched.and_then(|list| self.apply(&service, &list));
            let origin = service.settings().catalog.origin();
            drop(service);
            let pause = match outcome {
                Ok(()) => {
                    tracing::info!("now buying by {origin}");
                    retry = FIRST_RETRY;
                    self.interval
                }
                Err(error) => {
                    tracing::warn!("cannot refresh the prices, so keeping {origin}: {error}");
                    let pause = retry.min(self.interval);
                    retry = pause * 2;
                    pause
                }
            };
            thread::sleep(pause);
        }
    }

    fn fetch(&self) -> anyhow::Result<PriceList> {
        Ok(fetch_prices(&self.raw_settings.clone().for_refresh()?)?)
    }

    fn apply(&self, service: &Service, list: &PriceList) -> anyhow::Result<()> {
        let mut usable = list.clone();
        usable.node_types.retain(|it| self.known_types.contains(&it.name));
        service.set_prices(Arc::new(usable))?;
        // A list that the settings do not suit is never saved, since it would stop the next start.
        if let Some(Err(error)) = PriceCache::of_user().map(|cache| cache.save(list)) {
            tracing::warn!("cannot keep the prices for the next start: {error}");
        }
        Ok(())
    }
}
