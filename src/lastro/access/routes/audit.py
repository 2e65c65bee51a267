from functools import partial

from lastro.access.audit import AuditRecord, list_audit_records, read_audit_records
from lastro.storage.commands import AUDIT_RECORD
from lastro.values.ids import number_of
from lastro.web.calls import Call
from lastro.web.inputs import Id
from lastro.web.pages import Page, PageQuery, page
from lastro.web.routing import Routes

routes = Routes("Audit log")


class AuditQuery(PageQuery, kw_only=True):
    subject: Id | None = None
    client: Id | None = None
    action: Id | None = None


@routes.get("/v1/audit-log", scope="audit:read")
async def list_audit_log(call: Call, query: AuditQuery) -> Page[AuditRecord]:
    """Every administrative act, and every read of personal data."""
    subject = None if query.subject is None else number_of(query.subject)
    fetch = partial(list_audit_records, subject=subject, client=query.client, action=query.action)
    return await page(call, query, fetch, lambda record: record)


@routes.get("/v1/audit-log/{id}", scope="audit:read")
async def get_audit_record(call: Call, id: str) -> AuditRecord:
    return await call.find(read_audit_records, AUDIT_RECORD.parse(id))
