from lastro.access.privacy import PersonalData
from lastro.flows.routes import routes, sandbox_routes
from lastro.flows.runner import Runner
from lastro.web.context import Context, Job

CONTEXT = Context(
    routes=routes,
    sandbox_routes=sandbox_routes,
    jobs=[
        Job(lambda bank: bank.get(Runner).run(), rest_seconds=0),
        Job(lambda bank: bank.get(Runner).pass_deadlines(), rest_seconds=1),
    ],
    extensions=[PersonalData(tables={"flows": "Holds only numbers and times, and goes when its flow ends."})],
)
