from django.forms.renderers import TemplatesSetting


class PortalFormRenderer(TemplatesSetting):
    form_template_name = "core/fields.html"
    field_template_name = "core/field.html"
