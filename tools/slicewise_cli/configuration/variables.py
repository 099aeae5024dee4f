"""How pydantic-settings reads variables for slicewise."""

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict


class VariablesFirst(BaseSettings):
    """Variables beat the arguments, which are the file's values. A list is given with commas, not as JSON."""

    model_config = SettingsConfigDict(
        case_sensitive=True, env_ignore_empty=True, enable_decoding=False, validate_default=False
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings
