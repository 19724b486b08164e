from tests.api.served import served as served
from tests.api.web import web as web
