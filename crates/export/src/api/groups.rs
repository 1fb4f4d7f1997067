//! `/api/v1/groups`: traffic by server, rail, switch, rack and job.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use rocetap_control::Group;
use rocetap_stats::GroupRow;
use serde::Serialize;

use super::error::ApiError;
use super::lists::{AtPoint, page_limit};
use super::scope::{Parsed, params};
use super::{App, Shared, json};

params! {
    struct Params {
        by: Option<Group>,
        offset: usize,
        limit: Option<usize>,
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    since_ns: u64,
    until_ns: u64,
    total: usize,
    offset: usize,
    groups: Vec<AtPoint<'a, GroupRow>>,
}

pub(super) async fn get(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let params = params?.0;
    let limit = page_limit(params.offset, params.limit)?;
    let answer = move |shared: &Shared| {
        let scope = params.scope(shared)?;
        let (during, mut rows) = (shared.during(scope.period)?, Vec::new());
        let kinds = Group::ALL.into_iter().filter(|&kind| params.by.is_none_or(|by| by == kind));
        for (index, point) in during.snapshot.stats.points().iter().enumerate() {
            if scope.point.is_none_or(|wanted| wanted == index) {
                let (groups, point) = (during.groups(shared, index, &scope)?, &*point.point().name);
                for kind in kinds.clone() {
                    rows.extend(groups.rows(kind).into_iter().map(|row| (kind, AtPoint { point, row })));
                }
            }
        }
        rows.sort_by_key(|(kind, it)| (*kind, std::cmp::Reverse(it.row.badness())));
        Ok(json(&Answer {
            since_ns: during.time_ns().start,
            until_ns: during.time_ns().end,
            total: rows.len(),
            offset: params.offset,
            groups: rows.into_iter().skip(params.offset).take(limit).map(|(_, row)| row).collect(),
        }))
    };
    app.query(answer).await
}
