from tests.api.served import served as served
