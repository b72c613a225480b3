from django.db import OperationalError, connection


def broken(model, statement=""):
    """Inside this context, statements of that kind on the model's table fail."""

    def refuse(execute, sql, *rest):
        if f'"{model._meta.db_table}"' in sql and sql.startswith(statement):
            raise OperationalError("Scripted fault.")
        return execute(sql, *rest)

    return connection.execute_wrapper(refuse)
