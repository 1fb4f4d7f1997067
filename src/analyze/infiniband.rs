//! A first reading of InfiniBand captures, so that a host has one name from the first frame on, at every point.

use std::sync::Arc;

use anyhow::Result;
use rocetap_control::Names;
use rocetap_wire::infiniband::Ties;

use super::engine::Engine;

/// Leaves the engines at their start. `names` keep the subnet for any later pass.
pub fn name_hosts(engines: &mut [Engine], names: &mut Arc<Names>) -> Result<()> {
    if names.subnet().is_none() && engines.iter().any(|engine| engine.reader().begins_with_infiniband()) {
        let mut ties = Ties::default();
        engines.iter_mut().try_for_each(|engine| engine.gather(&mut ties))?;
        *names = Arc::new(names.on_subnet(Arc::new(ties.into())));
    }
    names.subnet().map_or(Ok(()), |subnet| engines.iter_mut().try_for_each(|engine| engine.rewind(subnet)))
}
