from django.dispatch import Signal

# Sent with `stored` and `rejected`, two counts, for each OTLP request that is answered with success.
spans_received = Signal()
