"""Rescues a protobuf request whose text is not valid UTF-8.

A sender that cuts a string in the middle of a character would otherwise lose its whole batch.
"""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

_REQUEST = trace_service_pb2.ExportTraceServiceRequest.DESCRIPTOR


def with_valid_text(body: bytes) -> bytes:
    request = _request_with_bytes_for_text().FromString(body)
    _mend(request, _REQUEST)
    return request.SerializeToString()


def _mend(message: Message, original: Descriptor) -> None:
    for field, value in message.ListFields():
        declared = original.fields_by_name[field.name]
        if declared.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _mend(child, declared.message_type)
        elif declared.type == FieldDescriptor.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="replace").encode())


@cache
def _request_with_bytes_for_text() -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for outer in file.message_type:
            for message in (outer, *outer.nested_type):
                for field in message.field:
                    if field.type == field.TYPE_STRING:
                        field.type = field.TYPE_BYTES
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(_REQUEST.full_name))
